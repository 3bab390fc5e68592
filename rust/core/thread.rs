// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A thread's own cycles, as Documentation/user-page.md specifies them.
//!
//! While a thread runs, its own count and its CPU's differ by a constant. The module works that out
//! anew each time the thread is switched in, and the thread subtracts it from `pmu_cycles_raw`.

use core::sync::atomic::{
    compiler_fence, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

/// The library refuses any other.
pub const VERSION: u64 = 1;

/// What the module shares with one thread. It is written only while that thread is not running its
/// own code, and a context switch orders memory, so no access needs a barrier.
#[derive(Default)]
#[repr(C)]
pub struct ThreadPage {
    /// [`VERSION`]
    pub version: AtomicU64,
    /// How often the thread has been switched in.
    switches: AtomicU64,
    /// Its CPU's count minus its own, while it runs.
    base: AtomicU64,
    /// Its own count when it was last switched out.
    paused: AtomicU64,
}

impl ThreadPage {
    /// Starts the count at zero, while the thread runs on a CPU whose count is `raw`.
    pub fn start(&self, raw: u64) {
        self.version.store(VERSION, Relaxed);
        self.paused.store(0, Relaxed);
        self.switch_in(raw);
    }

    /// The thread goes on to run, on a CPU whose count is `raw`.
    #[inline(always)]
    pub fn switch_in(&self, raw: u64) {
        let switches = self.switches.load(Relaxed).wrapping_add(1);
        self.switches.store(switches, Relaxed);
        self.base
            .store(raw.wrapping_sub(self.paused.load(Relaxed)), Relaxed);
    }

    /// The thread leaves a CPU whose count is `raw`.
    #[inline(always)]
    pub fn switch_out(&self, raw: u64) {
        self.paused
            .store(raw.wrapping_sub(self.base.load(Relaxed)), Relaxed);
    }

    /// The thread's own count, which only it may ask for. `raw` reads its CPU's.
    #[inline(always)]
    pub fn read<E>(&self, raw: impl FnOnce() -> Result<u64, E>) -> Result<u64, E> {
        let switches = self.switches.load(Relaxed);
        compiler_fence(SeqCst);
        let own = raw()?.wrapping_sub(self.base.load(Relaxed));
        compiler_fence(SeqCst);
        // After a switch, the count and the base may not belong together. But the switch came during
        // this call, so the count at the switch is as good an answer, and there is no need to retry.
        match self.switches.load(Relaxed) == switches {
            true => Ok(own),
            false => Ok(self.paused.load(Relaxed)),
        }
    }
}
