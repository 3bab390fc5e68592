// SPDX-License-Identifier: GPL-2.0

//! Small programs that keep the kernel busy in different ways. Each does the same work in every run.

use crate::{perf::page_size, process::pipe};
use anyhow::{Context, Result};
use nix::sys::mman::{mmap_anonymous, munmap, MapFlags, ProtFlags};
use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::net::{UnixDatagram, UnixStream},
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

/// The programs for checks that take many recordings: those that `$PMUCLOCK_THOROUGH` names, or `all`.
pub fn thorough() -> Result<Vec<&'static Program>> {
    let find = |name| {
        let program = ALL.iter().find(|it| it.name == name);
        program.with_context(|| format!("$PMUCLOCK_THOROUGH names {name:?}, which is no program"))
    };
    match std::env::var("PMUCLOCK_THOROUGH").as_deref() {
        Ok("all") => Ok(ALL.iter().collect()),
        names => names.unwrap_or("faults").split(',').map(find).collect(),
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

/// Sends a stream and datagrams, since either alone leaves fewer than ten functions of any weight.
fn sockets(turns: usize) -> Result<()> {
    type Pair<T> = LazyLock<Option<(T, T)>>;
    // perf samples a program in many short runs, while a recording has one long run. The sockets
    // are made only once, so that both see the same work.
    static STREAM: Pair<UnixStream> = LazyLock::new(|| UnixStream::pair().ok());
    static DATAGRAM: Pair<UnixDatagram> = LazyLock::new(|| UnixDatagram::pair().ok());
    let pairs = STREAM.as_ref().zip(DATAGRAM.as_ref());
    let (stream, datagram) = pairs.context("cannot make a socket pair")?;
    let (mut near, mut far, mut bytes) = (&stream.0, &stream.1, [1; 64]);
    for _ in 0..turns {
        near.write_all(&bytes)?;
        far.read_exact(&mut bytes)?;
        datagram.0.send(&bytes)?;
        nix::unistd::read(&datagram.1, &mut bytes)?;
    }
    Ok(())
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
