// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ordering stamps across CPUs whose counters stop in idle and run at different rates.
//!
//! - A *stamp* is a CPU's raw count plus its *offset*.
//! - A *step* raises the offset, at a context switch or on leaving idle.
//! - A CPU's *floor* is the stamp that its next step must reach, because a task that is on its way
//!   there, or that task's waker, has seen it.
//! - The *mark* is the furthest stamp that any CPU has published. Every step reaches that too.
//!
//! Relaxed atomics suffice: the scheduler's locks order a wake-up or migration before the switch
//! that follows from it.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A word that only grows, and is written only when it does.
#[derive(Default)]
#[repr(transparent)]
pub struct Rising(AtomicU64);

impl Rising {
    /// Zero.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The greatest value so far.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Makes it at least `value`.
    #[inline(always)]
    pub fn raise(&self, value: u64) {
        if value > self.get() {
            self.0.fetch_max(value, Relaxed);
        }
    }
}

/// One CPU's part in the ordering.
pub trait Cpu {
    /// The greatest raw count that any read on it has returned.
    fn latest(&self) -> u64;
    /// Its offset.
    fn offset(&self) -> &Rising;
    /// Its floor.
    fn floor(&self) -> &Rising;

    /// No earlier than any stamp taken on this CPU so far, and no later than the next.
    #[inline(always)]
    fn latest_stamp(&self) -> u64 {
        self.latest().wrapping_add(self.offset().get())
    }
}

/// Whether a [`step`] could raise the offset, which takes no read of the counter to tell.
#[inline(always)]
pub fn is_behind(cpu: &impl Cpu, mark: &Rising) -> bool {
    cpu.floor().get().max(mark.get()) > cpu.latest_stamp()
}

/// Steps `cpu` up to its floor and the mark, and returns by how much. `read` gives its raw count.
#[inline(always)]
pub fn step(cpu: &impl Cpu, mark: &Rising, read: impl FnOnce() -> u64) -> u64 {
    let offset = cpu.floor().get().max(mark.get()).saturating_sub(read());
    let by = offset.saturating_sub(cpu.offset().get());
    cpu.offset().raise(offset);
    by
}

/// `waker` wakes or forks a task that belongs to `home`.
#[inline(always)]
pub fn wake(waker: &impl Cpu, home: &impl Cpu) {
    home.floor().raise(waker.latest_stamp());
}

/// A task that is not running moves. It takes its old CPU's floor along, since a waker or an
/// earlier move may have raised that for its sake.
#[inline(always)]
pub fn migrate(from: &impl Cpu, to: &impl Cpu) {
    to.floor()
        .raise(from.latest_stamp().max(from.floor().get()));
}

/// Brings every CPU up to the latest stamp of any, after a time in which tasks moved unwatched.
pub fn level<'a, C: Cpu + 'a>(cpus: impl Iterator<Item = &'a C> + Clone) {
    let top = cpus.clone().map(C::latest_stamp).max().unwrap_or(0);
    for cpu in cpus {
        cpu.offset().raise(top.saturating_sub(cpu.latest()));
    }
}
