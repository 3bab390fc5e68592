// SPDX-License-Identifier: GPL-2.0

//! Clocks in the form that ftrace and perf call: `u64 (*)(void)`.

use super::arch;
use super::cpu::Pinned;

/// A clock. A read must be a leaf: no lock, no allocation, no traceable callee and no path that can
/// panic.
pub(crate) trait Source {
    /// The usual read, which is inlined and should need no stack frame.
    fn read_quickly(here: &Pinned) -> Option<u64>;
    /// The read for when that gives up.
    fn read_carefully(here: &Pinned) -> u64;

    #[inline(always)]
    fn read(here: &Pinned) -> u64 {
        Self::read_quickly(here).unwrap_or_else(|| cold_call(|| Self::read_carefully(here)))
    }
}

pub(super) type Function = unsafe extern "C" fn() -> u64;

/// The entry points of a [`Source`]. Perf compares them by address, so keep one in a static.
pub(crate) struct Entry {
    pub(super) ftrace: Function,
    pub(super) perf: Function,
}

impl Entry {
    pub(crate) const fn of<S: Source>() -> Self {
        Self {
            ftrace: pinned::<S>,
            perf: anywhere::<S>,
        }
    }

    /// Reads the clock.
    pub(crate) fn read(&self, _: &Pinned) -> u64 {
        // SAFETY: Preemption is off.
        unsafe { (self.ftrace)() }
    }
}

/// # Safety
///
/// Preemption must be off, as the ring buffer always has it.
unsafe extern "C" fn pinned<S: Source>() -> u64 {
    // SAFETY: By the caller's promise.
    S::read(&unsafe { Pinned::new() })
}

/// Perf promises no context, though every sample comes with preemption off already.
extern "C" fn anywhere<S: Source>() -> u64 {
    #[cold]
    #[inline(never)]
    fn slowly<S: Source>() -> u64 {
        Pinned::with(S::read)
    }

    // SAFETY: Preemption is off, and only our caller can change that.
    let quickly = || S::read_quickly(&unsafe { Pinned::new() });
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
