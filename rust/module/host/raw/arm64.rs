// SPDX-License-Identifier: GPL-2.0

//! KVM on arm64.

use super::kvm::{loaded, Kvm, Vcpu};
use crate::sys::bindings;
use crate::sys::cpu::PreemptOff;
use core::ffi::CStr;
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
    // SAFETY: It only computes an address.
    let is = |index| timer == unsafe { bindings::pmuclock_vcpu_get_timer(raw, index) };
    // A vCPU that runs at an EL2 of its own has the second, and must be told that it is refused.
    if !is(bindings::PMUCLOCK_TIMER_EL1) && !is(bindings::PMUCLOCK_TIMER_EL2) {
        return;
    }
    // SAFETY: This timer's vCPU is loaded, and the caller has interrupts off.
    let (here, offset) = unsafe {
        (
            PreemptOff::new(),
            bindings::pmuclock_timer_get_offset(timer),
        )
    };
    let (offset, ratio) = (offset.wrapping_neg(), 1);
    K::entering(&here, &Vcpu { raw, offset, ratio });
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
