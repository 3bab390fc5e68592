// SPDX-License-Identifier: GPL-2.0

//! x86-64.

use crate::sys::bindings;
use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The distance from a per-CPU symbol to this CPU's copy.
#[inline(always)]
pub(crate) fn cpu_offset() -> usize {
    let offset;
    // SAFETY: In the kernel, GS is the base of this CPU's variables.
    unsafe {
        asm!("mov {}, gs:[rip + {}]", out(reg) offset, sym bindings::this_cpu_off,
            options(nostack, readonly, preserves_flags))
    };
    offset
}

/// The running task.
#[inline(always)]
pub(crate) fn current() -> *const bindings::task_struct {
    let task;
    // SAFETY: In the kernel, GS is the base of this CPU's variables.
    unsafe {
        asm!("mov {}, gs:[rip + {}]", out(reg) task, sym bindings::pmuclock_current_symbol,
            options(nostack, readonly, preserves_flags))
    };
    task
}

/// Compares and exchanges, atomically against this CPU's interrupts only.
#[inline(always)]
pub(crate) fn replace_local(word: &AtomicU64, old: u64, new: u64) -> bool {
    // SAFETY: `word` is valid, and other CPUs see one aligned load and one aligned store.
    unsafe {
        asm!("cmpxchg [{}], {}", "jne {}", in(reg) word.as_ptr(), in(reg) new,
            label { return false }, inout("rax") old => _, options(nostack))
    };
    true
}

/// The first of two words, if it is below the second. The compiler would spend an instruction on the
/// second load, as it would on that of [`is_zero`].
#[inline(always)]
pub(crate) fn below_second(pair: &[AtomicU64; 2]) -> Option<u64> {
    let first = pair[0].load(Relaxed);
    // SAFETY: It is an aligned load from `pair`.
    unsafe {
        asm!("cmp {}, [{} + 8]", "jae {}", in(reg) first, in(reg) pair,
            label { return None }, options(nostack))
    };
    Some(first)
}

/// Whether `word` is zero, with acquire ordering.
#[inline(always)]
pub(crate) fn is_zero(word: &AtomicU64) -> bool {
    // SAFETY: It is an aligned load from `word`.
    unsafe {
        asm!("cmp qword ptr [{}], 0", "jne {}", in(reg) word, label { return false }, options(nostack))
    };
    true
}

/// Sets `word` to `new`, unless it is greater. It is atomic against this CPU's interrupts only.
#[inline(always)]
pub(crate) fn raise_local(word: &AtomicU64, new: u64) -> bool {
    // SAFETY: `word` is valid, and other CPUs see aligned loads and one aligned store.
    unsafe {
        asm!("mov rax, [{word}]", "cmp {new}, rax", "jb {no}", "cmpxchg [{word}], {new}", "jne {no}",
            word = in(reg) word.as_ptr(), new = in(reg) new,
            no = label { return false }, out("rax") _, options(nostack))
    };
    true
}

/// Whether the kernel's own count shows that this task cannot be preempted.
#[inline(always)]
pub(crate) fn preemption_is_off() -> bool {
    // SAFETY: In the kernel, GS is the base of this CPU's variables. One instruction cannot migrate.
    unsafe {
        asm!("test dword ptr gs:[rip + {symbol} + {offset}], {mask}", "jz {no}",
            symbol = sym bindings::pmuclock_preempt_symbol, offset = const bindings::PMUCLOCK_PREEMPT_OFFSET,
            mask = const bindings::PMUCLOCK_ATOMIC_MASK,
            no = label { return false }, options(nostack, readonly))
    };
    true
}

/// `smp_mb()`. The compiler's own fence is MFENCE, which costs several times as much.
#[inline(always)]
pub(crate) fn full_barrier() {
    // SAFETY: It adds zero to a word of the stack.
    unsafe { asm!("lock add dword ptr [rsp - 4], 0") };
}

/// The TSC, in no particular order with the code around it.
#[inline(always)]
pub(crate) fn ticks() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: Every x86-64 CPU has RDTSC.
    unsafe { asm!("rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags)) };
    (high << 32) | low
}

/// The rate of [`ticks`], or zero if the kernel does not know it.
pub(crate) fn tick_khz() -> u64 {
    // SAFETY: It is a plain integer, which calibration may refine.
    unsafe { (&raw const bindings::tsc_khz).read_volatile() }.into()
}

/// Replaces an argument of a function that is about to run.
pub(crate) fn set_second_argument(regs: &mut bindings::pt_regs, value: usize) {
    regs.si = value;
}

/// Keeps what follows from running until the instructions before it have finished. The kernel makes
/// LFENCE wait on AMD too.
#[inline(always)]
pub(crate) fn wait_for_earlier_code() {
    // SAFETY: Every x86-64 CPU has LFENCE.
    unsafe { asm!("lfence", options(nostack, preserves_flags)) };
}

/// The TSC, no sooner than the instructions before it.
#[inline(always)]
pub(crate) fn ordered_ticks() -> u64 {
    wait_for_earlier_code();
    ticks()
}

/// This CPU's APIC id, from the kernel's own record, since CPUID would leave the guest.
#[inline(always)]
pub(crate) fn hardware_id() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_cpu_physical_id() }.into()
}
