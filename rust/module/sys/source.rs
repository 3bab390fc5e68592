// SPDX-License-Identifier: GPL-2.0

//! Clocks in the form that ftrace and perf call: `u64 (*)(void)`.

use super::arch;
use super::cpu::Pinned;

pub(crate) trait Source {
    /// Must be a leaf: no lock, no allocation, no traceable callee and no path that can panic.
    fn read(here: &Pinned) -> u64;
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

/// Perf promises no context. Samples come from interrupts, and they skip the preemption count.
extern "C" fn anywhere<S: Source>() -> u64 {
    #[inline(never)]
    extern "C" fn preemptible<S: Source>() -> u64 {
        Pinned::with(S::read)
    }

    if arch::irqs_masked() {
        // SAFETY: Interrupts are off.
        S::read(&unsafe { Pinned::new() })
    } else {
        preemptible::<S>()
    }
}
