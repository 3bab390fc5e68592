// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Errors, which are `errno` values with messages of our own, and the calls that give them.

use std::{ffi::CStr, fmt, io, mem};

/// Why a clock could not be opened or read. It shows as the cause and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) i32);

impl Error {
    /// The `errno` value.
    pub fn errno(self) -> i32 {
        self.0
    }

    /// Tells a missing file in `/proc/pmuclock` from a missing device.
    pub(crate) fn of_proc_file(self) -> Self {
        match self.0 {
            libc::ENOENT => Self(libc::ENOSYS),
            _ => self,
        }
    }

    pub(crate) fn message(self) -> Option<&'static CStr> {
        Some(match self.0 {
            libc::EINVAL => c"no such clock or flag (the clocks are pmu_cycles, pmu_cycles_raw, pmu_instructions and kvm_host)",
            libc::ENOENT => c"the clock has no device in /dev/pmuclock (load the module; `pmuclock status` says what it offers)",
            libc::EACCES | libc::EPERM => c"no access to the clock's device (run as root, or join the group pmuclock)",
            libc::ENODEV | libc::ENXIO => c"the clock is unavailable (`pmuclock status` says why)",
            libc::EBUSY => c"the PMU has no counter free for the clock (stop a perf session that pins events)",
            libc::ENODATA => c"this CPU has no cycle counter (`pmuclock status` says which CPUs do)",
            libc::EBADF => c"the program closed the clock's descriptor (open the clock again)",
            libc::ENOSYS => c"/proc/pmuclock lacks the file for this (mount /proc, and load or update the module)",
            libc::EPROTO => c"the module is newer than this library (update libpmuclock)",
            libc::ESRCH => c"the clock counts for another thread or process (open one in this thread)",
            libc::ENOSPC => c"the machine has 1024 thread clocks open already (close some)",
            _ => return None,
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message() {
            Some(message) => f.write_str(&message.to_string_lossy()),
            None => io::Error::from_raw_os_error(self.0).fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// Makes a call that fails with -1, and puts `errno` back for the code that a signal interrupted.
pub(crate) fn checked<T: PartialEq + From<i8>>(call: impl FnOnce() -> T) -> Result<T, Error> {
    // SAFETY: It has no preconditions.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: The pointer is to this thread's `errno`.
    let saved = unsafe { errno.read() };
    match call() {
        // SAFETY: As above.
        result if result == T::from(-1) => Err(Error(unsafe { errno.replace(saved) })),
        result => Ok(result),
    }
}

/// The value of a POSIX clock, in nanoseconds.
pub(crate) fn clock_gettime(id: libc::clockid_t) -> Result<u64, Error> {
    // SAFETY: Zeroes are a valid time.
    let mut time = unsafe { mem::zeroed() };
    // SAFETY: `time` is there to be written.
    checked(|| unsafe { libc::clock_gettime(id, &mut time) })?;
    Ok(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
