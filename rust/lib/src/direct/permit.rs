// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Getting permission to read counters, which the kernel gives to the owner of a perf event.
//!
//! The event counts nothing and holds no counter. The module tells a thread when it needs one, so
//! nothing here has to follow threads or forks. All of it may run in a signal handler.

use crate::direct::{arch, mapping::Mapping};
use crate::error::{checked, clock_gettime, Error};
use crate::Reason;
use std::mem;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MAX_THREADS: usize = 256;
/// No machine has more kinds of core.
const MAX_PMUS: usize = 8;
/// `PERF_TYPE_HARDWARE`, for which perf chooses the PMU.
pub(crate) const ANY_PMU: u32 = 0;
/// How much of a perf event is mapped. The mapping keeps the event alive: a descriptor would do so
/// too, but a forked child would inherit it.
pub(crate) const PAGE_BYTES: usize = 4096;
/// No thread's id needs more bits, so an id and a page's number fit in one word.
const THREAD_BITS: u32 = 22;

/// Opens a cycles event on the calling thread. `pmu` is one of [`arch::pmus`].
pub(crate) fn open_event(pmu: u32, flags: u64, config1: u64) -> Result<OwnedFd, Reason> {
    /// What an unprivileged user must leave out, and what KVM's mediated vPMU demands.
    const EXCLUDE_KERNEL_HV_GUEST: u64 = (1 << 5) | (1 << 6) | (1 << 20);
    const FD_CLOEXEC: u64 = 1 << 3;
    const ARM_CPU_CYCLES: u64 = 0x11;
    let cycles = if pmu == ANY_PMU { 0 } else { ARM_CPU_CYCLES };
    // The first version of `perf_event_attr`, whose size a zero stands for.
    let attr: [u64; 8] = [
        pmu.into(),
        cycles,
        0,
        0,
        0,
        flags | EXCLUDE_KERNEL_HV_GUEST,
        0,
        config1,
    ];
    let (call, thread, any_cpu, no_group) = (libc::SYS_perf_event_open, 0, -1, -1);
    // SAFETY: The attributes hold no pointer.
    let open = || unsafe { libc::syscall(call, &attr, thread, any_cpu, no_group, FD_CLOEXEC) };
    match checked(open).map_err(|error| error.0) {
        // SAFETY: It was just opened.
        Ok(event) => Ok(unsafe { OwnedFd::from_raw_fd(event as i32) }),
        Err(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Err(Reason::NoRoom),
        Err(_) => Err(Reason::PerfRefused),
    }
}

struct Table {
    /// After a failure, reads do not ask again before this second of `CLOCK_MONOTONIC`.
    quiet_until: AtomicU64,
    /// Each is zero, or owns the page of an event. It holds the page's number, and below that the
    /// thread that the event serves, or zero if it serves them all.
    permits: [AtomicU64; MAX_THREADS * MAX_PMUS],
}

/// A process's permits. A forked child starts with none, as it does in the kernel.
///
/// # Invariants
///
/// The mapping is a writable [`Table`].
#[derive(Debug)]
pub(crate) struct Permits {
    table: Mapping,
    pmus: Vec<u32>,
}

impl Permits {
    pub(crate) fn new() -> Result<Self, Reason> {
        let table = Mapping::wiped_on_fork(size_of::<Table>());
        Ok(Self {
            table: table.map_err(|_| Reason::NoRoom)?,
            pmus: arch::pmus(),
        })
    }

    fn table(&self) -> &Table {
        // SAFETY: By the invariant, and zeroes are valid.
        unsafe { &*self.table.as_ptr() }
    }

    fn places(&self) -> impl Iterator<Item = &AtomicU64> {
        self.table()
            .permits
            .iter()
            .take(MAX_THREADS * self.pmus.len())
    }

    /// Gets a permit for the calling thread.
    pub(crate) fn ask(&self) -> Result<(), Reason> {
        let result = self.pmus.iter().try_for_each(|&pmu| self.add(pmu));
        let quiet_until = match result {
            Ok(()) => 0,
            // A security module may log each refusal.
            Err(Reason::PerfRefused) => u64::MAX,
            Err(_) => seconds() + 1,
        };
        self.table().quiet_until.store(quiet_until, Relaxed);
        result
    }

    /// As [`Self::ask`], unless that has failed only recently.
    pub(crate) fn ask_now_and_then(&self) {
        if seconds() >= self.table().quiet_until.load(Relaxed) {
            let _ = self.ask();
        }
    }

    fn add(&self, pmu: u32) -> Result<(), Reason> {
        let (page, thread) = arch::permit(pmu)?;
        self.release(has_exited);
        let word = (((page.as_ptr::<u8>().addr() / PAGE_BYTES) as u64) << THREAD_BITS) | thread;
        let take = |place: &AtomicU64| place.compare_exchange(0, word, Relaxed, Relaxed).is_ok();
        let stored = self.places().any(take);
        stored.then(|| mem::forget(page)).ok_or(Reason::NoRoom)
    }

    /// Frees the events of the threads that are `unwanted`.
    fn release(&self, unwanted: impl Fn(u64) -> bool) {
        for place in self.places() {
            let word = place.load(Relaxed);
            if word != 0
                && unwanted(word % (1 << THREAD_BITS))
                && place.compare_exchange(word, 0, Relaxed, Relaxed).is_ok()
            {
                let address = (word >> THREAD_BITS) as usize * PAGE_BYTES;
                // SAFETY: The place owned the page, and the exchange gave it to us alone.
                drop(unsafe { Mapping::from_address(address, PAGE_BYTES) });
            }
        }
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        self.release(|_| true);
    }
}

pub(crate) fn has_exited(thread: u64) -> bool {
    // SAFETY: Signal zero is never sent.
    let probe = || unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) };
    thread != 0 && checked(probe) == Err(Error(libc::ESRCH))
}

fn seconds() -> u64 {
    clock_gettime(libc::CLOCK_MONOTONIC_COARSE).unwrap_or(0) / 1_000_000_000
}
