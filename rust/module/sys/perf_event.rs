// SPDX-License-Identifier: GPL-2.0

//! Perf events that the kernel itself owns.

use super::bindings;
use super::cpu::CpuId;
use core::ptr::{self, NonNull};
use kernel::error::from_err_ptr;
use kernel::prelude::*;

/// # Invariants
///
/// The pointer is to a kernel counter that this value owns.
pub(crate) struct KernelEvent(NonNull<bindings::perf_event>);

// SAFETY: Perf's functions may be called from any thread.
unsafe impl Send for KernelEvent {}
// SAFETY: Perf does its own locking.
unsafe impl Sync for KernelEvent {}

impl KernelEvent {
    pub(crate) fn disabled(mut attr: bindings::perf_event_attr, cpu: CpuId) -> Result<Self> {
        attr.size = size_of_val(&attr) as u32;
        attr.set_disabled(1);
        let (cpu, task, context) = (cpu.number() as c_int, ptr::null_mut(), ptr::null_mut());
        // SAFETY: Perf copies the attributes and checks the CPU.
        let raw = unsafe {
            bindings::perf_event_create_kernel_counter(&mut attr, cpu, task, None, context)
        };
        NonNull::new(from_err_ptr(raw)?).map(Self).ok_or(EINVAL)
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::perf_event {
        self.0.as_ptr()
    }
}

impl Drop for KernelEvent {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Perf frees the event after an RCU grace period.
        unsafe { bindings::perf_event_release_kernel(self.as_ptr()) };
    }
}
