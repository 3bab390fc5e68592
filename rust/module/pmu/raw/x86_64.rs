// SPDX-License-Identifier: GPL-2.0

//! The performance counters of x86-64.

use super::{Which, Words};
use crate::sys::bindings;
use core::{arch::asm, mem::offset_of, ptr};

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

/// Reads the shortcut's counter, and adds the base. Before the first shortcut the result means nothing.
///
/// # Safety
///
/// `words` must be this CPU's.
#[inline(always)]
pub(super) unsafe fn shortcut_sum(words: &Words, _: Which) -> Option<u64> {
    let sum;
    // SAFETY: By the invariant of `Words`, RDPMC runs only on a counter that this CPU has. It ignores
    // the upper half of RCX. The other accesses are aligned loads of atomics.
    unsafe {
        asm!("mov rcx, [{words} + {index}]", "jrcxz 2f", "rdpmc", "2:",
            "shl rdx, 32", "or rdx, rax", "add rdx, [{words} + {base}]",
            words = in(reg) words, index = const offset_of!(Words, index),
            base = const offset_of!(Words, base),
            out("rdx") sum, out("rax") _, out("rcx") _, options(nostack))
    };
    Some(sum)
}

/// Whether the event's count is `count`, and `now` is below the shortcut's limit. The compiler would
/// spend an instruction on each load.
///
/// # Safety
///
/// `event` must be valid.
#[inline(always)]
pub(super) unsafe fn shortcut_holds(
    words: &Words,
    event: *const bindings::perf_event,
    count: u64,
    now: u64,
) -> bool {
    // SAFETY: By the caller's promise. Both accesses are aligned loads.
    unsafe {
        asm!("cmp {count}, [{event} + {perfs}]", "jne {no}", "cmp {now}, [{words} + {limit}]", "jae {no}",
            count = in(reg) count, event = in(reg) event, now = in(reg) now, words = in(reg) words,
            perfs = const offset_of!(bindings::perf_event, count), limit = const offset_of!(Words, limit),
            no = label { return false }, options(nostack))
    };
    true
}

/// See [`crate::pmuclock_core::counter::Further::glance`], for which `count` has just been loaded. The
/// driver moves an event alone when another needs its counter, and marks it as up to date meanwhile.
///
/// # Safety
///
/// `words` must be this CPU's, and `event` as they describe.
#[inline(always)]
pub(super) unsafe fn glance<const AT: usize>(
    words: &Words,
    event: *const bindings::perf_event,
    _: Which,
    mut count: u64,
) -> Option<u64> {
    const INDEX: usize = offset_of!(bindings::perf_event, hw.__bindgen_anon_1)
        + offset_of!(
            bindings::hw_perf_event__bindgen_ty_1__bindgen_ty_1,
            event_base_rdpmc
        );
    let cpu = ptr::from_ref(words).wrapping_byte_sub(AT);
    // SAFETY: By the caller's promise. An event that is not up to date has been given its index on this
    // CPU, so RDPMC does not fault. The other accesses are aligned loads. A block that jumps can have no
    // outputs, which is why there are several.
    unsafe {
        let state = (&raw const (*event).hw.state).read_volatile() as u32;
        if state & bindings::PERF_HES_UPTODATE != 0 {
            return None;
        }
        let (index, pending): (u32, u64);
        asm!("mov ecx, [{event} + {index}]", "rdpmc", "shl rdx, 32", "or rdx, rax",
            "sub rdx, [{event} + {prev}]", "and rdx, [{cpu} + {mask}]",
            event = in(reg) event, cpu = in(reg) cpu, index = const INDEX,
            prev = const offset_of!(bindings::perf_event, hw.prev_count),
            mask = const AT + offset_of!(Words, mask),
            out("ecx") index, out("rdx") pending, out("rax") _, options(nostack));
        asm!("cmp ecx, [{event} + {index}]", "jne {no}", "cmp {count}, [{event} + {perfs}]", "jne {no}",
            event = in(reg) event, count = in(reg) count, index = const INDEX,
            perfs = const offset_of!(bindings::perf_event, count),
            no = label { return None }, in("ecx") index, options(nostack));
        asm!("add {}, rdx", inout(reg) count, in("rdx") pending, options(nostack, nomem, pure));
        asm!("cmp {}, [{} + {}]", "jae {}", in(reg) count, in(reg) cpu,
            const AT + offset_of!(Words, limit), label { return None }, options(nostack));
    }
    Some(count)
}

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

/// Nothing is left to do: the kernel sets CR4.PCE anew for each address space.
///
/// # Safety
///
/// None here.
pub(super) unsafe fn forbid_user() -> bool {
    true
}

/// Whether programs read zero from the counter of an event with this `hw.config`.
pub(super) fn hides_from_user(config: u64) -> bool {
    const RDPMC_USER_DISABLE: u64 = 1 << 37;
    config & RDPMC_USER_DISABLE != 0
}
