// SPDX-License-Identifier: GPL-2.0

//! KVM on x86-64.

use super::kvm::{loaded, Kvm, Vcpu};
use crate::sys::bindings;
use core::ffi::CStr;
use kernel::prelude::*;

/// Fires at every entry, after KVM has made its adjustments to the TSC. Only some kernels pass its
/// second argument, which matters only where calls are checked by type.
pub(super) const TRACEPOINT: &CStr = c"kvm_entry";

/// # Safety
///
/// Only [`TRACEPOINT`] may call it.
pub(super) unsafe extern "C" fn entry<K: Kvm>(
    _: *mut c_void,
    raw: *mut bindings::kvm_vcpu,
    #[cfg(any(CONFIG_CFI, CONFIG_CFI_CLANG))] _: bool,
) {
    if loaded() != Some(raw) {
        return;
    }
    // SAFETY: The caller is running the vCPU with interrupts off. The `l1` fields describe the
    // guest's own kernel, also while that runs a guest in turn.
    unsafe {
        let arch = &raw const (*raw).arch;
        Vcpu::enter::<K>(raw, (*arch).l1_tsc_offset, (*arch).l1_tsc_scaling_ratio)
    };
}

/// KVM never intercepts RDTSC for its own sake.
///
/// # Safety
///
/// None here.
pub(super) unsafe fn is_counter_trapped(_offset: u64) -> bool {
    false
}

/// The fraction bits of AMD's TSC ratio MSR, or of Intel's TSC multiplier.
pub(super) fn ratio_bits() -> u32 {
    // SAFETY: It has no preconditions.
    match unsafe { bindings::pmuclock_has_svm() } {
        true => 32,
        false => 48,
    }
}

/// # Safety
///
/// The caller must be running the vCPU.
pub(super) unsafe fn id(vcpu: *mut bindings::kvm_vcpu) -> u64 {
    // SAFETY: By the caller's promise. On x86 this id is the initial APIC id.
    unsafe { (*vcpu).vcpu_id as u64 }
}

/// # Safety
///
/// The caller must be running the vCPU.
pub(super) unsafe fn is_transparent(vcpu: *mut bindings::kvm_vcpu) -> bool {
    // SAFETY: By the caller's promise.
    unsafe { !bindings::pmuclock_guest_tsc_protected(vcpu) && !(*vcpu).arch.guest_state_protected }
}
