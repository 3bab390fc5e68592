// SPDX-License-Identifier: GPL-2.0

//! Under each setting of user access, old and new threads, forked children and signal handlers all
//! get right values, in the mode that the setting allows, and nothing is left behind.

use nix::{
    libc,
    sys::signal::{signal, SigHandler, Signal},
};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};
use std::{fs, ptr, sync::mpsc, thread};
use testlib::library::{self, Fallbacks, Mode, Reader, Reason};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

type Clocks = (Reader, Device);

static CLOCKS: AtomicPtr<Clocks> = AtomicPtr::new(ptr::null_mut());
static RIGHT: AtomicU32 = AtomicU32::new(0);
static WRONG: AtomicU32 = AtomicU32::new(0);

extern "C" fn handler(_: libc::c_int) {
    // SAFETY: `in_handlers` runs in a process that ends with the clocks still open.
    let (reader, kernel) = unsafe { &*CLOCKS.load(Relaxed) };
    let errno = Errno::last_raw();
    let right = library::expect_agreement(reader, kernel, 3).is_ok() && Errno::last_raw() == errno;
    if right { &RIGHT } else { &WRONG }.fetch_add(1, Relaxed);
}

/// Reads before it asks for the mode, as most programs will.
fn check((reader, kernel): &Clocks, mode: Mode) -> Result<()> {
    library::expect_agreement(reader, kernel, 10)?;
    let fallbacks = Fallbacks::watch()?;
    library::expect_agreement(reader, kernel, 100)?;
    if mode == Mode::Direct {
        fallbacks.expect_none()?;
    }
    library::expect_mode(reader, mode)
}

/// The process's first read is in a handler, and later handlers interrupt reads.
fn in_handlers(clocks: &Clocks, mode: Mode) -> Result<()> {
    CLOCKS.store(ptr::from_ref(clocks).cast_mut(), Relaxed);
    // SAFETY: The handler allocates only once it has failed, and `ualarm` takes two numbers.
    unsafe {
        extern "C" {
            fn ualarm(first: u32, interval: u32) -> u32;
        }
        signal(Signal::SIGALRM, SigHandler::Handler(handler))?;
        libc::raise(libc::SIGALRM);
        ualarm(2000, 2000);
    }
    while RIGHT.load(Relaxed) + WRONG.load(Relaxed) < 20 {
        library::expect_agreement(&clocks.0, &clocks.1, 500)?;
    }
    ensure!(
        WRONG.load(Relaxed) == 0,
        "a handler read a wrong value, or changed errno"
    );
    library::expect_mode(&clocks.0, mode)
}

/// How many perf events this process holds, by a mapping or a descriptor.
fn events() -> Result<usize> {
    let is_event = |name: &&String| {
        let target = fs::read_link(format!("/proc/self/fd/{name}"));
        target.is_ok_and(|target| target.as_os_str() == "anon_inode:[perf_event]")
    };
    let mapped = file::read("/proc/self/maps")?.matches("perf_event").count();
    Ok(mapped + file::names("/proc/self/fd").iter().filter(is_event).count())
}

fn everywhere(open: impl Fn() -> Result<Reader>, mode: Mode) -> Result<()> {
    let descriptors = || file::names("/proc/self/fd").len();
    let before = descriptors();
    let (send, receive) = mpsc::channel::<Clocks>();
    let older = thread::spawn(move || {
        let clocks = receive.recv()?;
        check(&clocks, mode).map(|()| clocks)
    });
    send.send((open()?, Device::open(CYCLES)?))?;
    let clocks = older.join().expect("no panic").context("an older thread")?;
    check(&clocks, mode)?;
    for _ in 0..12 {
        cpu::on_each(&[cpu::last()], |_| check(&clocks, mode))?;
    }
    ensure!(events()? < 4, "ended threads hold perf events");
    Child::fork(|| {
        ensure!(events()? == 0, "a child has its parent's perf events");
        check(&clocks, mode).and_then(|()| Child::fork(|| check(&clocks, mode))?.join())
    })?
    .join()?;
    Child::fork(|| in_handlers(&clocks, mode))?.join()?;
    drop(clocks);
    ensure!(descriptors() == before, "a closed clock holds descriptors");
    let maps = file::read("/proc/self/maps")?;
    ensure!(
        !maps.contains("perf_event") && !maps.contains(library::PAGE),
        "left mapped:\n{maps}"
    );
    Ok(())
}

fn run() -> Result<()> {
    module::load()?;
    // Skips the test on a machine that has no direct reads.
    library::direct(CYCLES)?;
    for &setting in library::SETTINGS {
        undo::set(library::access_file(), setting)?;
        let mode = if setting == "0" {
            Mode::SystemCall(Reason::Forbidden)
        } else {
            Mode::Direct
        };
        everywhere(|| Ok(Reader::open(CYCLES)?), mode).context(format!("at setting {setting}"))?;
        note!("setting {setting}: {mode}");
    }
    everywhere(
        || Ok(Reader::open_system_call(CYCLES)?),
        Mode::SystemCall(Reason::Requested),
    )
}
