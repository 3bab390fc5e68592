// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A thread's own cycles.

use crate::direct::{thread_pointer, Mapping};
use crate::error::{checked, Error};
use crate::{Clock, Mode};
use pmuclock_core::clocks::ClockId;
use pmuclock_core::thread::{ThreadPage, VERSION};
use pmuclock_core::user::IOCTL_GRANT;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs::File, marker::PhantomData, os::fd::AsRawFd};

/// The cycles that one thread has run since it opened this, in its own code and in the kernel.
///
/// It stands still while the thread sleeps or waits for a CPU, and follows it from CPU to CPU. The
/// interrupts that come while the thread runs are counted.
#[derive(Debug)]
pub struct ThreadClock {
    raw: Clock,
    /// Holds a [`ThreadPage`].
    page: Mapping,
    /// Holds the thread pointer of the thread that may read, which a forked child finds zeroed.
    owner: Mapping,
    _thread: PhantomData<*mut ()>,
}

impl ThreadClock {
    /// Starts to count for the calling thread. It needs access to `pmu_cycles_raw`.
    pub fn open() -> Result<Self, Error> {
        let raw = Clock::open(ClockId::CyclesRaw.name())?;
        let owner = Mapping::wiped_on_fork(size_of::<AtomicUsize>())?;
        let file = File::open("/proc/pmuclock/thread")
            .map_err(|error| Error(error.raw_os_error().unwrap_or(libc::EIO)).of_proc_file())?;
        let (file, device) = (file.as_raw_fd(), raw.device.as_raw_fd());
        // SAFETY: The request takes a descriptor, and no pointer.
        checked(|| unsafe { libc::ioctl(file, IOCTL_GRANT as _, device) })?;
        let clock = Self {
            raw,
            page: Mapping::of(file, 0, size_of::<ThreadPage>())?,
            owner,
            _thread: PhantomData,
        };
        clock.owner().store(thread_pointer().addr(), Relaxed);
        match clock.page().version.load(Relaxed) {
            VERSION => Ok(clock),
            _ => Err(Error(libc::EPROTO)),
        }
    }

    /// The count. It neither locks nor allocates, and leaves `errno` alone. A forked child gets an error.
    #[inline]
    pub fn read(&self) -> Result<u64, Error> {
        if self.owner().load(Relaxed) != thread_pointer().addr() {
            return Err(Error(libc::ESRCH));
        }
        self.page().read(|| self.raw.read())
    }

    /// As [`Clock::mode`].
    pub fn mode(&self) -> Mode {
        self.raw.mode()
    }

    #[inline(always)]
    fn page(&self) -> &ThreadPage {
        // SAFETY: The mapping holds one, and reading it takes only relaxed loads.
        unsafe { &*self.page.as_ptr() }
    }

    #[inline(always)]
    fn owner(&self) -> &AtomicUsize {
        // SAFETY: The mapping is writable, and holds one.
        unsafe { &*self.owner.as_ptr() }
    }
}
