// SPDX-License-Identifier: GPL-2.0

//! The performance counters of arm64.

use super::{Kind, Which, Words};
use crate::sys::arch::mrs;
use crate::sys::bindings;
use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

/// The counters' width, if it is always the same. A 32-bit event is never chained.
pub(super) const FIXED_MASK: Option<u64> = Some(u32::MAX as u64);

/// The hardware's number for the dedicated cycle counter.
const CYCLE_COUNTER: u32 = 31;

/// The bits of PMUSERENR_EL0 that let a program use the whole PMU, and that let it read counters.
const EN: u64 = 1 << 0;
const ER: u64 = 1 << 3;

/// Whether [`read_counter`] reads what perf programs: PMUv3, and not a maker's own design.
pub(super) fn counters_readable() -> bool {
    // SAFETY: Every CPU has this register.
    let features = unsafe { mrs!("id_aa64dfr0_el1") };
    !matches!((features >> 8) & 0xf, 0 | 0xf)
}

/// Where perf keeps the number that [`read_counter`] takes.
///
/// # Safety
///
/// `hw` must point into a hardware event.
#[inline(always)]
pub(super) unsafe fn counter_index(hw: *const bindings::hw_perf_event) -> *const i32 {
    // SAFETY: By the caller's promise, this is the union's member in use.
    unsafe { &raw const (*hw).__bindgen_anon_1.__bindgen_anon_1.idx }
}

/// What the hardware calls the counter of this index.
#[inline(always)]
pub(super) fn hardware_number(index: u32) -> u32 {
    match index {
        bindings::PMUCLOCK_CYCLE_INDEX => CYCLE_COUNTER,
        _ => index.wrapping_sub(bindings::PMUCLOCK_FIRST_INDEX),
    }
}

/// `armpmu_start` marks an event as running before it loads the counter, and enables the counter
/// after. Until then the counter holds its last owner's value.
///
/// # Safety
///
/// The CPU must have PMUv3.
#[inline(always)]
unsafe fn enabled(number: u32) -> bool {
    // SAFETY: By the caller's promise.
    let enabled = unsafe { mrs!("pmcntenset_el0") };
    enabled.wrapping_shr(number) & 1 != 0
}

/// The index that a counter most likely has. Perf hands out the dedicated cycle counter first, except
/// on cores with SMT, and then the general counters in order.
#[inline(always)]
fn usual_index(which: Which) -> u32 {
    let general = match which {
        Which::Clock(Kind::Cycles) => return bindings::PMUCLOCK_CYCLE_INDEX,
        Which::Clock(Kind::Instructions) => 0,
        Which::Further(kind, n) => u32::from(kind == Kind::Instructions) + u32::from(n),
    };
    bindings::PMUCLOCK_FIRST_INDEX + general
}

/// Reads the counter of [`usual_index`], with one instruction once this is inlined.
///
/// # Safety
///
/// The CPU must have that counter.
#[inline(always)]
unsafe fn read_usual(which: Which) -> u64 {
    // SAFETY: By the caller's promise.
    unsafe {
        match hardware_number(usual_index(which)) {
            0 => mrs!("pmevcntr0_el0"),
            1 => mrs!("pmevcntr1_el0"),
            2 => mrs!("pmevcntr2_el0"),
            3 => mrs!("pmevcntr3_el0"),
            4 => mrs!("pmevcntr4_el0"),
            CYCLE_COUNTER => mrs!("pmccntr_el0"),
            number => read_number(number),
        }
    }
}

/// Keeps the compiler from testing for the other counters first, or laying them out first.
#[cold]
#[inline(always)]
fn unusual(mut index: u64) -> u64 {
    // SAFETY: It is empty.
    unsafe { asm!("/* {0} */", inout(reg) index, options(nomem, nostack, preserves_flags)) };
    index
}

/// Reads the shortcut's counter, and adds the base.
///
/// # Safety
///
/// `words` must be this CPU's.
#[inline(always)]
pub(super) unsafe fn shortcut_sum(words: &Words, which: Which) -> Option<u64> {
    let index = words.index.load(Relaxed);
    // SAFETY: By the invariant of `Words`, the CPU has the counter of any index that is stored.
    let value = unsafe {
        match index == Words::stored(usual_index(which)) {
            true => read_usual(which),
            false => read_number(hardware_number(unusual(index).checked_sub(1)? as u32)),
        }
    };
    Some(value.wrapping_add(words.base.load(Relaxed)))
}

/// See [`crate::pmuclock_core::counter::Further::glance`], for which `count` has just been loaded. The
/// driver gives an event another counter only when perf schedules it anew, and a counter that it has
/// stopped keeps its value until then.
///
/// # Safety
///
/// `event` must be as this CPU's [`Words`] describe.
#[inline(always)]
pub(super) unsafe fn glance<const AT: usize>(
    words: &Words,
    event: *const bindings::perf_event,
    which: Which,
    count: u64,
) -> Option<u64> {
    // SAFETY: By the caller's promise, the index is -1 or that of one of this CPU's counters.
    unsafe {
        let hw = &raw const (*event).hw;
        let index = counter_index(hw).read_volatile() as u32;
        let value = match index == usual_index(which) {
            true => read_usual(which),
            false => {
                let index = i32::try_from(unusual(index.into())).ok()?;
                read_number(hardware_number(index as u32))
            }
        };
        let prev = (&raw const (*hw).prev_count).cast::<u64>().read_volatile();
        let now = count.wrapping_add((value.wrapping_sub(prev) as u32).into());
        shortcut_holds(words, event, count, now).then_some(now)
    }
}

/// Whether the event's count is `count`, and `now` is below the shortcut's limit.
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
    // SAFETY: By the caller's promise. A `local64_t` is one aligned word.
    let perfs = unsafe { (&raw const (*event).count).cast::<u64>().read_volatile() };
    // SAFETY: It only compares. The compiler would branch twice.
    unsafe {
        asm!("cmp {perfs}, {count}", "ccmp {now}, {limit}, #2, eq", "b.hs {no}",
            perfs = in(reg) perfs, count = in(reg) count, now = in(reg) now,
            limit = in(reg) words.limit.load(Relaxed), no = label { return false }, options(nostack))
    };
    true
}

/// Reads a hardware counter.
///
/// # Safety
///
/// [`counters_readable`] must hold, and `index` must be -1 or one that perf has given to an event
/// on this CPU at some time.
#[inline(always)]
pub(super) unsafe fn read_counter(index: u32) -> Option<u64> {
    let number = hardware_number(index);
    // SAFETY: By the caller's promise the number is a counter's, or else -1 or -2, whose bits in the
    // register are reserved and read as zero. Only a counter that exists can be enabled.
    unsafe { enabled(number).then(|| read_number(number)) }
}

/// # Safety
///
/// The CPU must have the counter that the hardware calls `number`.
#[inline(always)]
unsafe fn read_number(number: u32) -> u64 {
    // Each counter has a register of its own, so this jumps into a table of reads. The indirect
    // registers would clobber a selection that this read interrupted. Where the kernel checks the
    // targets of branches, each entry begins with `bti j` and is padded to four instructions.
    const BTI: u32 = cfg!(CONFIG_ARM64_BTI_KERNEL) as u32;

    let value;
    // SAFETY: By the caller's promise it is a general counter from 0 to 30, the cycle counter, or the
    // instruction counter of PMUv3.9, and the table has them all.
    unsafe {
        asm!(
            "adr {value}, 2f",
            "add {value}, {value}, {number:w}, uxtw #(3 + {bti})",
            "br {value}",
            "2:",
            ".irp register, pmevcntr0_el0, pmevcntr1_el0, pmevcntr2_el0, pmevcntr3_el0, \
                pmevcntr4_el0, pmevcntr5_el0, pmevcntr6_el0, pmevcntr7_el0, pmevcntr8_el0, \
                pmevcntr9_el0, pmevcntr10_el0, pmevcntr11_el0, pmevcntr12_el0, pmevcntr13_el0, \
                pmevcntr14_el0, pmevcntr15_el0, pmevcntr16_el0, pmevcntr17_el0, pmevcntr18_el0, \
                pmevcntr19_el0, pmevcntr20_el0, pmevcntr21_el0, pmevcntr22_el0, pmevcntr23_el0, \
                pmevcntr24_el0, pmevcntr25_el0, pmevcntr26_el0, pmevcntr27_el0, pmevcntr28_el0, \
                pmevcntr29_el0, pmevcntr30_el0, pmccntr_el0, s3_3_c9_c4_0",
            ".rept {bti}", "hint #36", "nop", ".endr",
            "mrs {value}, \\register",
            "b 3f",
            ".endr",
            "3:",
            value = out(reg) value, number = in(reg) number, bti = const BTI,
            options(nostack, preserves_flags),
        )
    };
    value
}

/// Perf updates and reloads a counter with the whole PMU paused.
#[inline(always)]
pub(super) fn may_interrupt_perf() -> bool {
    // SAFETY: `counters_readable` has just shown that the register exists.
    counters_readable() && unsafe { mrs!("pmcr_el0") } & u64::from(bindings::ARMV8_PMU_PMCR_E) == 0
}

/// Whether the running task may read counters.
///
/// # Safety
///
/// [`counters_readable`] must hold.
pub(super) unsafe fn user_may_read_counters() -> bool {
    // SAFETY: By the caller's promise.
    let access = unsafe { mrs!("pmuserenr_el0") };
    access & ER != 0
}

/// Takes away the right to read counters, if perf gave it. Perf never sets [`EN`]; KVM does, while
/// the register is set up for a guest. KVM will put perf's value back, so the result is then `false`.
///
/// # Safety
///
/// [`counters_readable`] must hold.
#[inline(always)]
pub(super) unsafe fn forbid_user() -> bool {
    // SAFETY: By the caller's promise. Perf writes the register anew whenever it starts the PMU, and
    // the return to user space makes the write take effect.
    unsafe {
        let access = mrs!("pmuserenr_el0");
        if access & (ER | EN) == ER {
            asm!("msr pmuserenr_el0, xzr", options(nostack, preserves_flags));
        }
        access & EN == 0
    }
}

/// Whether programs read zero from an event's counter. From PMUv3.9 on, they see only their own.
pub(super) fn hides_from_user(_config: u64) -> bool {
    const PMUV3P9: u64 = 9;
    // SAFETY: Every CPU has this register.
    let features = unsafe { mrs!("id_aa64dfr0_el1") };
    (features >> 8) & 0xf >= PMUV3P9
}
