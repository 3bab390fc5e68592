// SPDX-License-Identifier: GPL-2.0

//! Clocks in the form that ftrace and perf call: `u64 (*)(void)`.

use super::arch;
use super::cpu::PreemptOff;

/// A clock. A read must be a leaf: no lock, no allocation, no traceable callee and no path that can
/// panic.
pub(crate) trait TraceClock {
    /// The usual read, which is inlined and should need no stack frame.
    fn read_quickly(here: &PreemptOff) -> Option<u64>;
    /// The read for when that gives up.
    fn read_carefully(here: &PreemptOff) -> u64;

    #[inline(always)]
    fn read(here: &PreemptOff) -> u64 {
        Self::read_quickly(here).unwrap_or_else(|| cold_call(|| Self::read_carefully(here)))
    }
}

type Function = unsafe extern "C" fn() -> u64;

/// The entry points of a [`TraceClock`]. Perf compares them by address, so keep one in a static.
pub(crate) struct Entry {
    ftrace: Function,
    perf: Function,
}

impl Entry {
    pub(crate) const fn of<S: TraceClock>() -> Self {
        Self {
            ftrace: unpreempted::<S>,
            perf: anywhere::<S>,
        }
    }

    /// The function for a ring buffer, which may be called only with preemption off.
    pub(crate) fn for_ftrace(&self) -> Function {
        self.ftrace
    }

    /// The function for a perf event.
    pub(crate) fn for_perf(&self) -> Function {
        self.perf
    }

    /// Reads the clock.
    pub(crate) fn read(&self, _: &PreemptOff) -> u64 {
        // SAFETY: Preemption is off.
        unsafe { (self.ftrace)() }
    }
}

/// # Safety
///
/// Preemption must be off, as the ring buffer always has it.
unsafe extern "C" fn unpreempted<S: TraceClock>() -> u64 {
    // SAFETY: By the caller's promise.
    S::read(&unsafe { PreemptOff::new() })
}

/// Perf promises no context, though every sample comes with preemption off already.
extern "C" fn anywhere<S: TraceClock>() -> u64 {
    #[cold]
    #[inline(never)]
    fn slowly<S: TraceClock>() -> u64 {
        PreemptOff::with(S::read)
    }

    // SAFETY: Preemption is off, and only our caller can change that.
    let quickly = || S::read_quickly(&unsafe { PreemptOff::new() });
    let stamp = arch::preemption_is_off().then(quickly).flatten();
    stamp.unwrap_or_else(|| cold_call(slowly::<S>))
}

/// Calls a function without making that a tail call. On arm64, a function that ends in one sets up
/// its stack frame on entry; otherwise it does so only on the path that calls.
#[inline(always)]
fn cold_call<R>(function: impl FnOnce() -> R) -> R {
    let result = function();
    if cfg!(CONFIG_ARM64) {
        // SAFETY: It is empty.
        unsafe { core::arch::asm!("", options(nostack, preserves_flags)) };
    }
    result
}
