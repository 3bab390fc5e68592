// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Getting the kernel's leave to read counters, which it gives to the owner of a perf event.
//!
//! The event counts nothing and holds no counter. The module tells a thread when it needs one, so
//! nothing here has to follow threads or forks. All of it may run in a signal handler.

use crate::direct::{arch::Permit, mapping::Mapping};
use crate::error::checked;
use crate::Reason;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

const MAX_PERMITS: usize = 256;

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) const DISABLED: u64 = 1 << 0;

/// Opens a cycles event on the calling thread.
pub(crate) fn open_event(flags: u64, config1: u64) -> Result<OwnedFd, Reason> {
    /// What an unprivileged user must leave out, and what KVM's mediated vPMU demands.
    const EXCLUDE_KERNEL_HV_GUEST: u64 = (1 << 5) | (1 << 6) | (1 << 20);
    const PERF_FLAG_FD_CLOEXEC: u64 = 1 << 3;
    // The first version of `perf_event_attr`. Zeroes mean hardware cycles, and that version's size.
    let attr: [u64; 8] = [0, 0, 0, 0, 0, flags | EXCLUDE_KERNEL_HV_GUEST, 0, config1];
    // SAFETY: The attributes hold no pointer.
    let open = || unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            &attr,
            0,
            -1,
            -1,
            PERF_FLAG_FD_CLOEXEC,
        )
    };
    match checked(open).map_err(|error| error.0) {
        // SAFETY: It was just opened.
        Ok(event) => Ok(unsafe { OwnedFd::from_raw_fd(event as i32) }),
        Err(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Err(Reason::NoRoom),
        Err(_) => Err(Reason::PerfRefused),
    }
}

struct Table {
    /// The second of `CLOCK_MONOTONIC` before which reads ask no more.
    quiet_until: AtomicI64,
    /// Each is zero, or owns a [`Permit`].
    permits: [AtomicU64; MAX_PERMITS],
}

/// A process's permits. A forked child starts with none, as it does in the kernel.
///
/// # Invariants
///
/// The mapping is a writable [`Table`].
#[derive(Debug)]
pub(crate) struct Permits(Mapping);

impl Permits {
    pub(crate) fn new() -> Result<Self, Reason> {
        let table = Mapping::wiped_on_fork(size_of::<Table>());
        table.map(Self).map_err(|_| Reason::NoRoom)
    }

    fn table(&self) -> &Table {
        // SAFETY: By the invariant, and zeroes are valid.
        unsafe { &*self.0.as_ptr() }
    }

    /// Gets a permit for the calling thread.
    pub(crate) fn ask(&self) -> Result<(), Reason> {
        let result = self.add();
        let quiet_until = match result {
            Ok(()) => 0,
            // A security module may log each refusal.
            Err(Reason::PerfRefused) => i64::MAX,
            Err(_) => seconds() + 1,
        };
        self.table().quiet_until.store(quiet_until, Relaxed);
        result
    }

    /// As [`Self::ask`], unless that has failed too lately.
    pub(crate) fn ask_now_and_then(&self) {
        if seconds() >= self.table().quiet_until.load(Relaxed) {
            let _ = self.ask();
        }
    }

    fn add(&self) -> Result<(), Reason> {
        let word = Permit::new()?.into_word();
        self.release(Permit::is_spent);
        let take = |place: &AtomicU64| place.compare_exchange(0, word, Relaxed, Relaxed).is_ok();
        if self.table().permits.iter().any(take) {
            return Ok(());
        }
        // SAFETY: The word was made above, and not stored.
        drop(unsafe { Permit::from_word(word) });
        Err(Reason::NoRoom)
    }

    fn release(&self, unwanted: impl Fn(u64) -> bool) {
        for place in &self.table().permits {
            let word = place.load(Relaxed);
            if word != 0
                && unwanted(word)
                && place.compare_exchange(word, 0, Relaxed, Relaxed).is_ok()
            {
                // SAFETY: The place owned it, and the exchange gave it to us alone.
                drop(unsafe { Permit::from_word(word) });
            }
        }
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        self.release(|_| true);
    }
}

fn seconds() -> i64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is there to be written.
    let _ = checked(|| unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) });
    time.tv_sec
}
