// SPDX-License-Identifier: GPL-2.0

//! The performance counters of x86-64.

use crate::sys::bindings;
use core::arch::asm;

/// The counters' width, if it is always the same.
pub(super) const FIXED_MASK: Option<u64> = None;

/// Whether [`read_counter`] reads what perf programs. Xen emulates that for a paravirtual guest.
pub(super) fn counters_readable() -> bool {
    // SAFETY: It has no preconditions.
    !unsafe { bindings::pmuclock_xen_pv() }
}

/// Where perf keeps the number that [`read_counter`] takes.
///
/// # Safety
///
/// `hw` must point into a hardware event.
#[inline(always)]
pub(super) unsafe fn counter_index(hw: *const bindings::hw_perf_event) -> *const i32 {
    // SAFETY: By the caller's promise, this is the union's member in use.
    unsafe { &raw const (*hw).__bindgen_anon_1.__bindgen_anon_1.event_base_rdpmc }
}

/// What the hardware calls the counter of this index.
#[inline(always)]
pub(super) fn hardware_number(index: u32) -> u32 {
    index
}

/// Reads a hardware counter.
///
/// # Safety
///
/// Perf must have given `index` to an event on this CPU at some time.
#[inline(always)]
pub(super) unsafe fn read_counter(index: u32) -> Option<u64> {
    let (low, high): (u64, u64);
    // SAFETY: By the caller's promise the counter exists, so RDPMC does not fault.
    unsafe {
        asm!("rdpmc", in("ecx") index, out("rax") low, out("rdx") high,
            options(nostack, preserves_flags))
    };
    Some((high << 32) | low)
}

pub(super) use {read_counter as read_cycle_counter, read_counter as read_instruction_counter};

/// Perf updates and reloads a counter with interrupts off, and in its NMI.
#[inline(always)]
pub(super) fn may_interrupt_perf() -> bool {
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_in_nmi() }
}

/// Whether the running task may execute RDPMC.
///
/// # Safety
///
/// None here.
pub(super) unsafe fn user_may_read_counters() -> bool {
    const PCE: u64 = 1 << 8;
    let cr4: u64;
    // SAFETY: The kernel may read this register.
    unsafe { asm!("mov {}, cr4", out(reg) cr4, options(nostack)) };
    cr4 & PCE != 0
}

/// Whether programs read zero from the counter of an event with this `hw.config`.
pub(super) fn hides_from_user(config: u64) -> bool {
    const RDPMC_USER_DISABLE: u64 = 1 << 37;
    config & RDPMC_USER_DISABLE != 0
}
