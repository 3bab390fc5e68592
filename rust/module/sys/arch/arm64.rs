// SPDX-License-Identifier: GPL-2.0

//! arm64.

use crate::sys::bindings;
use core::arch::asm;
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The counters' width, if it is always the same. A 32-bit event is never chained.
pub(crate) const FIXED_MASK: Option<u64> = Some(u32::MAX as u64);

/// The hardware's number for the dedicated cycle counter.
const CYCLE_COUNTER: u32 = 31;

/// Reads a system register, which must exist.
macro_rules! mrs {
    ($($register:expr),+) => {{
        let value: u64;
        asm!(concat!("mrs {}, ", $($register),+), out(reg) value,
            options(nostack, preserves_flags));
        value
    }};
}

/// The distance from a per-CPU symbol to this CPU's copy.
#[inline(always)]
pub(crate) fn cpu_offset() -> usize {
    let offset;
    // SAFETY: This is the kernel's own sequence, which the module loader patches for VHE.
    unsafe {
        asm!(include!(concat!(env!("PMUCLOCK_GENERATED"), "/arch/arm64_cpu_offset.rs")),
            out(reg) offset, options(nostack, readonly, preserves_flags))
    };
    offset
}

/// Compares and exchanges, atomically against this CPU's interrupts at least.
#[inline(always)]
pub(crate) fn replace_local(word: &AtomicU64, old: u64, new: u64) -> bool {
    word.compare_exchange_weak(old, new, Relaxed, Relaxed)
        .is_ok()
}

/// Sets `word` to `new` if that is less than 2^`BITS` more. It fails if anything interrupts it.
#[inline(always)]
pub(crate) fn advance_local<const BITS: u32>(word: &AtomicU64, new: u64) -> bool {
    // SAFETY: `word` is valid, and other CPUs see one aligned load and one aligned store.
    unsafe {
        asm!("ldxr x16, [{word}]", "sub x16, {new}, x16", "tst x16, {high}", "b.ne {no}",
            "stxr w16, {new}, [{word}]", "cbnz w16, {no}",
            word = in(reg) word.as_ptr(), new = in(reg) new, high = const u64::MAX << BITS,
            no = label { return false }, out("x16") _, options(nostack))
    };
    true
}

/// Whether the kernel's own count shows that this task cannot be preempted.
#[inline(always)]
pub(crate) fn preemption_is_off() -> bool {
    // SAFETY: In the kernel this register holds the current task, which begins with its
    // `thread_info`.
    let count = unsafe {
        let info = ptr::with_exposed_provenance::<bindings::thread_info>(mrs!("sp_el0") as usize);
        (&raw const (*info).__bindgen_anon_1.preempt.count).read_volatile()
    };
    count & bindings::PMUCLOCK_ATOMIC_MASK != 0
}

/// `smp_mb()`
#[inline(always)]
pub(crate) fn full_barrier() {
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
}

/// The counter that the kernel keeps time by. On a host without VHE the virtual counter would not
/// do: it has a guest's offset for as long as a vCPU is loaded.
#[inline(always)]
pub(crate) fn ticks() -> u64 {
    // SAFETY: The pointer is constant after boot. Its targets are `notrace`, and fit for any context.
    unsafe { bindings::arch_timer_read_counter.map_or(0, |read| read()) }
}

/// The rate of [`ticks`], or zero if the firmware did not set it.
pub(crate) fn tick_khz() -> u64 {
    // SAFETY: Every CPU has this register.
    let hz = unsafe { mrs!("cntfrq_el0") };
    hz / 1000
}

/// Whether [`read_counter`] reads what perf programs: PMUv3, and not a maker's own design.
pub(crate) fn counters_readable() -> bool {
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
pub(crate) unsafe fn counter_index(hw: *const bindings::hw_perf_event) -> *const i32 {
    // SAFETY: By the caller's promise, this is the union's member in use.
    unsafe { &raw const (*hw).__bindgen_anon_1.__bindgen_anon_1.idx }
}

/// What the hardware calls the counter of this index.
#[inline(always)]
pub(crate) fn hardware_number(index: u32) -> u32 {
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

/// Reads a hardware counter, if it is the dedicated cycle counter.
///
/// # Safety
///
/// As for [`read_counter`].
#[inline(always)]
pub(crate) unsafe fn read_usual_counter(index: u32) -> Option<u64> {
    // SAFETY: By the caller's promise the CPU has PMUv3, and with it the cycle counter.
    unsafe {
        (index == bindings::PMUCLOCK_CYCLE_INDEX && enabled(CYCLE_COUNTER))
            .then(|| mrs!("pmccntr_el0"))
    }
}

/// Reads a hardware counter.
///
/// # Safety
///
/// [`counters_readable`] must hold, and `index` must be -1 or one that perf has given to an event
/// on this CPU at some time.
#[inline(always)]
pub(crate) unsafe fn read_counter(index: u32) -> Option<u64> {
    // The indirect registers would clobber a selection that this read interrupted.
    macro_rules! general {
        ($($n:literal)+) => {
            match hardware_number(index) {
                $($n => enabled($n).then(|| mrs!("pmevcntr", $n, "_el0")),)+
                _ => read_usual_counter(index),
            }
        };
    }
    // SAFETY: By the caller's promise the counter exists.
    unsafe {
        general!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30)
    }
}

/// Perf updates and reloads a counter with the whole PMU paused.
#[inline(always)]
pub(crate) fn may_interrupt_perf() -> bool {
    // SAFETY: `counters_readable` has just shown that the register exists.
    counters_readable() && unsafe { mrs!("pmcr_el0") } & u64::from(bindings::ARMV8_PMU_PMCR_E) == 0
}

/// Replaces an argument of a function that is about to run.
pub(crate) fn set_second_argument(regs: &mut bindings::pt_regs, value: usize) {
    // SAFETY: Both members of the union are the same array of integers.
    unsafe { regs.__bindgen_anon_1.user_regs.regs[1] = value as u64 };
}

/// The virtual counter, no sooner than the instructions before it.
#[inline(always)]
pub(crate) fn ordered_ticks() -> u64 {
    // SAFETY: The first is only a barrier, and every CPU has the register.
    unsafe {
        asm!("isb", options(nostack, preserves_flags));
        mrs!("cntvct_el0")
    }
}

/// The affinity fields of this CPU's MPIDR.
#[inline(always)]
pub(crate) fn hardware_id() -> u64 {
    const AFFINITY: u64 = 0xff_00ff_ffff;
    // SAFETY: Every CPU has this register.
    let mpidr = unsafe { mrs!("mpidr_el1") };
    mpidr & AFFINITY
}

/// Only these can clear PMUSERENR_EL0 under a program. Both have interrupts off.
pub(crate) const USER_ACCESS_WRITERS: &[[&CStr; 2]] =
    &[[c"armv8pmu_start", c"armv8pmu_disable_user_access_ipi"]];

/// Whether the running task may read counters.
///
/// # Safety
///
/// [`counters_readable`] must hold.
pub(crate) unsafe fn user_may_read_counters() -> bool {
    const ER: u64 = 1 << 3;
    // SAFETY: By the caller's promise.
    let access = unsafe { mrs!("pmuserenr_el0") };
    access & ER != 0
}

/// Whether programs read zero from an event's counter. From PMUv3.9 on, they see only their own.
pub(crate) fn hides_from_user(_config: u64) -> bool {
    const PMUV3P9: u64 = 9;
    // SAFETY: Every CPU has this register.
    let features = unsafe { mrs!("id_aa64dfr0_el1") };
    (features >> 8) & 0xf >= PMUV3P9
}
