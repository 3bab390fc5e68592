// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Named regions of a program, which it reports to the module only while they are being recorded.
//!
//! The process has one descriptor on the module's file and one mapping of it, both made at first
//! use. Neither is ever released, since another thread may be using it. Nothing here locks or
//! allocates, so all of it may run in a signal handler.

use crate::direct::Mapping;
use crate::error::{checked, Error};
use pmuclock_core::regions::{Report, IOCTL_REPORT, IOCTL_VERSION, PATH, VERSION};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{
    AtomicI32, AtomicPtr, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::{marker::PhantomData, mem, ptr};

/// Sends the process's first region to [`report`], which connects.
static UNCONNECTED: AtomicU64 = AtomicU64::new(1);
/// Keeps regions cheap once connecting has failed.
static NO_MODULE: AtomicU64 = AtomicU64::new(0);

/// Points to one of the two words above, or to the module's.
static WORD: AtomicPtr<AtomicU64> = AtomicPtr::new(address(&UNCONNECTED));
static FILE: AtomicI32 = AtomicI32::new(-1);

const fn address(word: &'static AtomicU64) -> *mut AtomicU64 {
    ptr::from_ref(word).cast_mut()
}

/// A named stretch of one thread's work, which ends when this is dropped.
///
/// A recording shows it, with the kernel's calls beneath it. Outside one it costs a few instructions.
#[derive(Debug)]
#[must_use = "the region ends as soon as this is dropped"]
pub struct Region<'a> {
    name: &'a str,
    /// It must end on the thread on which it began.
    _thread: PhantomData<*mut ()>,
}

impl<'a> Region<'a> {
    /// Begins a region. Only the first 127 bytes of its name count.
    #[inline]
    pub fn begin(name: &'a str) -> Self {
        if is_recorded() {
            report(true, name.as_bytes());
        }
        let _thread = PhantomData;
        Self { name, _thread }
    }

    /// Connects to the module now, and tells whether that worked. The first region does so by
    /// itself, but only once: call this if the module may have been loaded or reloaded since.
    pub fn connect() -> Result<(), Error> {
        let (word, file) = (WORD.load(Acquire), FILE.load(Relaxed));
        let is_mapped = word != address(&UNCONNECTED) && word != address(&NO_MODULE);
        if is_mapped && check_version(file).is_ok() {
            return Ok(());
        }
        // Threads may get here at once. Any of their descriptors goes with any of their mappings.
        let (new_file, page) = open().inspect_err(|_| {
            let _ = WORD.compare_exchange(word, address(&NO_MODULE), Release, Relaxed);
        })?;
        if FILE
            .compare_exchange(file, new_file.as_raw_fd(), Relaxed, Relaxed)
            .is_ok()
        {
            mem::forget(new_file);
        }
        let new_word = page.as_ptr::<AtomicU64>().cast_mut();
        if WORD
            .compare_exchange(word, new_word, Release, Relaxed)
            .is_ok()
        {
            mem::forget(page);
        }
        Ok(())
    }
}

impl Drop for Region<'_> {
    #[inline]
    fn drop(&mut self) {
        if is_recorded() {
            report(false, self.name.as_bytes());
        }
    }
}

#[inline(always)]
pub(crate) fn is_recorded() -> bool {
    // SAFETY: It points to a static, or into a mapping that is never undone.
    unsafe { &*WORD.load(Relaxed) }.load(Relaxed) != 0
}

#[cold]
#[inline(never)]
pub(crate) fn report(begins: bool, name: &[u8]) {
    if WORD.load(Acquire) == address(&UNCONNECTED) && !(Region::connect().is_ok() && is_recorded())
    {
        return;
    }
    let report = Report::new(begins, name);
    // SAFETY: The request only reads one `Report`.
    let send = || unsafe { libc::ioctl(FILE.load(Relaxed), IOCTL_REPORT as _, &report) };
    // The program may have closed our descriptor, as daemons do with those that they do not know.
    if checked(send).is_err() && Region::connect().is_ok() {
        let _ = checked(send);
    }
}

fn check_version(file: RawFd) -> Result<(), Error> {
    // SAFETY: The request takes no pointer.
    match checked(|| unsafe { libc::ioctl(file, IOCTL_VERSION as _, 0) })? as u32 {
        VERSION => Ok(()),
        _ => Err(Error(libc::EPROTO)),
    }
}

fn open() -> Result<(OwnedFd, Mapping), Error> {
    // SAFETY: The path is a string.
    let file = checked(|| unsafe { libc::open(PATH.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) })
        .map_err(Error::of_proc_file)?;
    // SAFETY: It was just opened.
    let file = unsafe { OwnedFd::from_raw_fd(file) };
    check_version(file.as_raw_fd())?;
    let page = Mapping::of(file.as_raw_fd(), 0, size_of::<u64>())?;
    Ok((file, page))
}
