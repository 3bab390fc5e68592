// SPDX-License-Identifier: GPL-2.0

//! Small programs that keep the kernel busy in different ways. Each does the same work in every run.

use crate::{perf::page_size, process::pipe};
use anyhow::{Context, Result};
use nix::sys::mman::{mmap_anonymous, munmap, MapFlags, ProtFlags};
use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::net::UnixStream,
    sync::LazyLock,
    thread,
};

pub struct Program {
    pub name: &'static str,
    /// Does this many turns.
    pub run: fn(usize) -> Result<()>,
    /// So many turns take 20 to 110 million instructions.
    pub turns: usize,
}

pub const ALL: [Program; 6] = [
    program("ping-pong", ping_pong, 6000),
    program("faults", faults, 200),
    program("stat", stat, 6000),
    program("sockets", sockets, 5000),
    program("files", files, 1500),
    program("status", status, 1200),
];

/// The programs for checks that take many recordings: all with `$PMUCLOCK_THOROUGH`, and else one.
pub fn thorough() -> &'static [Program] {
    match std::env::var_os("PMUCLOCK_THOROUGH") {
        Some(_) => &ALL,
        None => &ALL[1..2],
    }
}

const fn program(name: &'static str, run: fn(usize) -> Result<()>, turns: usize) -> Program {
    Program { name, run, turns }
}

fn ping_pong(turns: usize) -> Result<()> {
    let ((mut near_in, mut far_out), (mut far_in, mut near_out)) = (pipe()?, pipe()?);
    let far = thread::spawn(move || {
        (0..turns).try_for_each(|_| far_in.read_exact(&mut [0]).and(far_out.write_all(b"x")))
    });
    (0..turns).try_for_each(|_| near_out.write_all(b"x").and(near_in.read_exact(&mut [0])))?;
    Ok(far.join().ok().context("a thread panicked")??)
}

fn faults(turns: usize) -> Result<()> {
    let (page, access) = (page_size(), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
    let size = 64 * page;
    for _ in 0..turns {
        // SAFETY: The mapping is new, is written only inside its size, and is not used afterwards.
        unsafe {
            let base = mmap_anonymous(None, size.try_into()?, access, MapFlags::MAP_PRIVATE)?;
            for offset in (0..size).step_by(page) {
                base.cast::<u8>().add(offset).write_volatile(1);
            }
            munmap(base, size)?;
        }
    }
    Ok(())
}

fn stat(turns: usize) -> Result<()> {
    Ok((0..turns).try_for_each(|_| fs::metadata("/sys/kernel/../kernel/notes").map(drop))?)
}

fn sockets(turns: usize) -> Result<()> {
    // perf samples a program in parts. A new pair for each would be work that no recording has.
    static PAIR: LazyLock<Option<(UnixStream, UnixStream)>> =
        LazyLock::new(|| UnixStream::pair().ok());
    let pair = PAIR.as_ref().context("cannot make a socket pair")?;
    let (mut near, mut far) = (&pair.0, &pair.1);
    Ok((0..turns).try_for_each(|_| near.write_all(&[1; 64]).and(far.read_exact(&mut [0; 64])))?)
}

/// Makes, writes and removes a file.
fn files(turns: usize) -> Result<()> {
    Ok((0..turns)
        .try_for_each(|_| fs::write("scratch", [1; 100]).and(fs::remove_file("scratch")))?)
}

/// Has the kernel format text.
fn status(turns: usize) -> Result<()> {
    Ok((0..turns).try_for_each(|_| fs::read("/proc/self/status").map(drop))?)
}

/// Reads `size` bytes of /dev/zero, so many times.
pub fn read_zeros(times: usize, size: usize) -> Result<()> {
    let (mut zero, mut buffer) = (File::open("/dev/zero")?, vec![1; size]);
    Ok((0..times).try_for_each(|_| zero.read_exact(&mut buffer))?)
}
