// SPDX-License-Identifier: GPL-2.0

//! KVM on arm64.

use super::kvm::{loaded, Kvm, Vcpu};
use crate::sys::{arch::mrs, bindings};
use core::{ffi::CStr, mem::offset_of};
use kernel::prelude::*;

/// Fires just after KVM has written the counter's offset, which it does only as it loads a vCPU.
/// It fires too when KVM emulates a timer's register.
pub(super) const TRACEPOINT: &CStr = c"kvm_timer_restore_state";

/// # Safety
///
/// Only [`TRACEPOINT`] may call it.
pub(super) unsafe extern "C" fn entry<K: Kvm>(
    _: *mut c_void,
    timer: *mut bindings::arch_timer_context,
) {
    let Some(raw) = loaded() else {
        return;
    };
    let timers = raw
        .addr()
        .wrapping_add(offset_of!(bindings::kvm_vcpu, arch.timer_cpu.timers));
    let place = timer.addr().wrapping_sub(timers);
    let is = |index| place == index as usize * size_of::<bindings::arch_timer_context>();
    // A vCPU that runs a hypervisor of its own uses the EL2 timer. Its slot must say that we cannot
    // serve it.
    if is(bindings::PMUCLOCK_TIMER_EL1) || is(bindings::PMUCLOCK_TIMER_EL2) {
        // SAFETY: This timer's vCPU is loaded, and the caller has interrupts off.
        unsafe { enter::<K>(raw, timer) };
    }
}

/// The part of [`entry`] that runs for only one of a vCPU's timers.
///
/// # Safety
///
/// As for [`Vcpu::enter`], and `timer` must be that vCPU's.
#[inline(never)]
unsafe fn enter<K: Kvm>(raw: *mut bindings::kvm_vcpu, timer: *mut bindings::arch_timer_context) {
    // SAFETY: By the caller's promise.
    unsafe {
        Vcpu::enter::<K>(
            raw,
            bindings::pmuclock_timer_get_offset(timer).wrapping_neg(),
            1,
        )
    };
}

/// Where the hardware cannot be trusted to apply a vCPU's `offset`, as on Qualcomm's Oryon, KVM gives
/// it none and traps the reads instead. It tells no module so, but the register shows it.
///
/// # Safety
///
/// KVM must just have loaded that vCPU's timer.
pub(super) unsafe fn is_counter_trapped(offset: u64) -> bool {
    const EL2: u64 = 2 << 2;
    // SAFETY: The first register exists at EL2, and a host's kernel may read the counters. At EL1
    // its own virtual counter has the loaded vCPU's offset.
    let applied = unsafe {
        match mrs!("CurrentEL") {
            EL2 => mrs!("cntvoff_el2"),
            _ => mrs!("cntpct_el0").wrapping_sub(mrs!("cntvct_el0")),
        }
    };
    // The counters are not read at one moment, so this asks only which of the two is nearer.
    let distance = |from: u64| (applied.wrapping_sub(from) as i64).unsigned_abs();
    distance(0) < distance(offset.wrapping_neg()) / 1024
}

/// The counter is never scaled.
pub(super) fn ratio_bits() -> u32 {
    0
}

/// # Safety
///
/// The caller must be running the vCPU.
pub(super) unsafe fn id(vcpu: *mut bindings::kvm_vcpu) -> u64 {
    // SAFETY: By the caller's promise.
    unsafe { bindings::pmuclock_vcpu_mpidr(vcpu) }
}

/// A guest that has an EL2 of its own reads another counter there.
///
/// # Safety
///
/// The caller must be running the vCPU.
pub(super) unsafe fn is_transparent(vcpu: *mut bindings::kvm_vcpu) -> bool {
    // SAFETY: By the caller's promise.
    unsafe {
        !bindings::pmuclock_vcpu_has_nv(vcpu)
            && !bindings::pmuclock_kvm_vm_is_protected((*vcpu).kvm)
    }
}
