// SPDX-License-Identifier: GPL-2.0

//! arm64.

use crate::sys::bindings;
use core::arch::asm;
use core::ptr;
use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed},
};

/// Reads a system register, which must exist.
macro_rules! mrs {
    ($($register:expr),+) => {{
        let value: u64;
        core::arch::asm!(concat!("mrs {}, ", $($register),+), out(reg) value,
            options(nostack, preserves_flags));
        value
    }};
}
pub(crate) use mrs;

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

/// The running task.
#[inline(always)]
pub(crate) fn current() -> *const bindings::task_struct {
    // SAFETY: Every CPU has this register, in which the kernel keeps the task.
    ptr::with_exposed_provenance(unsafe { mrs!("sp_el0") } as usize)
}

/// Compares and exchanges, atomically against this CPU's interrupts at least.
#[inline(always)]
pub(crate) fn replace_local(word: &AtomicU64, old: u64, new: u64) -> bool {
    word.compare_exchange_weak(old, new, Relaxed, Relaxed)
        .is_ok()
}

/// The first of two words, if it is below the second. The compiler would not pair the loads.
#[inline(always)]
pub(crate) fn below_second(pair: &[AtomicU64; 2]) -> Option<u64> {
    let (first, second): (u64, u64);
    // SAFETY: These are two aligned loads from `pair`, each of which is atomic.
    unsafe {
        asm!("ldp {}, {}, [{}]", out(reg) first, out(reg) second, in(reg) pair,
            options(nostack, preserves_flags))
    };
    (first < second).then_some(first)
}

/// Whether `word` is zero, with acquire ordering.
#[inline(always)]
pub(crate) fn is_zero(word: &AtomicU64) -> bool {
    word.load(Acquire) == 0
}

/// Sets `word` to `new`, unless it is greater. An interrupt makes it fail.
#[inline(always)]
pub(crate) fn raise_local(word: &AtomicU64, new: u64) -> bool {
    // SAFETY: `word` is valid, and other CPUs see one aligned load and one aligned store.
    unsafe {
        asm!("ldxr x16, [{word}]", "cmp {new}, x16", "b.lo {no}",
            "stxr w16, {new}, [{word}]", "cbnz w16, {no}",
            word = in(reg) word.as_ptr(), new = in(reg) new,
            no = label { return false }, out("x16") _, options(nostack))
    };
    true
}

/// Whether the kernel's own count shows that this task cannot be preempted.
#[inline(always)]
pub(crate) fn preemption_is_off() -> bool {
    let info = current().cast::<bindings::thread_info>();
    // SAFETY: A task begins with its `thread_info`, as layout.c asserts.
    let count = unsafe { (&raw const (*info).__bindgen_anon_1.preempt.count).read_volatile() };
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

/// Replaces an argument of a function that is about to run.
pub(crate) fn set_second_argument(regs: &mut bindings::pt_regs, value: usize) {
    // SAFETY: Both members of the union are the same array of integers.
    unsafe { regs.__bindgen_anon_1.user_regs.regs[1] = value as u64 };
}

/// Keeps what follows from running until the instructions before it have finished.
#[inline(always)]
pub(crate) fn wait_for_earlier_code() {
    // SAFETY: It is only a barrier.
    unsafe { asm!("isb", options(nostack, preserves_flags)) };
}

/// The virtual counter, no sooner than the instructions before it.
#[inline(always)]
pub(crate) fn ordered_ticks() -> u64 {
    wait_for_earlier_code();
    // SAFETY: Every CPU has this register.
    unsafe { mrs!("cntvct_el0") }
}

/// The affinity fields of this CPU's MPIDR.
#[inline(always)]
pub(crate) fn hardware_id() -> u64 {
    const AFFINITY: u64 = 0xff_00ff_ffff;
    // SAFETY: Every CPU has this register.
    let mpidr = unsafe { mrs!("mpidr_el1") };
    mpidr & AFFINITY
}
