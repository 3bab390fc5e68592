// SPDX-License-Identifier: GPL-2.0

//! CPU hotplug.

use super::bindings;
use super::cpu::CpuId;
use kernel::error::to_result;
use kernel::prelude::*;

/// Both run on the CPU itself, under the hotplug lock, and may sleep. Neither can veto.
pub(crate) trait Hotplug {
    /// Also called at registration, for each CPU that is online.
    fn online(cpu: CpuId);
    /// Also called when the registration is dropped.
    fn offline(cpu: CpuId);
}

/// # Invariants
///
/// The state is registered.
pub(crate) struct Registration(bindings::cpuhp_state);

impl Registration {
    pub(crate) fn new<H: Hotplug>(name: &'static core::ffi::CStr) -> Result<Self> {
        unsafe extern "C" fn online<H: Hotplug>(cpu: c_uint) -> c_int {
            // SAFETY: The kernel names a real CPU.
            H::online(unsafe { CpuId::new(cpu) });
            0
        }
        unsafe extern "C" fn offline<H: Hotplug>(cpu: c_uint) -> c_int {
            // SAFETY: The kernel names a real CPU.
            H::offline(unsafe { CpuId::new(cpu) });
            0
        }

        // A dynamic state comes up after perf's own, and goes down before it.
        // SAFETY: The name and the callbacks outlive the registration.
        let state = unsafe {
            bindings::__cpuhp_setup_state(
                bindings::CPUHP_AP_ONLINE_DYN,
                name.as_ptr().cast(),
                true,
                Some(online::<H>),
                Some(offline::<H>),
                false,
            )
        };
        to_result(state).map(|()| Self(state))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::__cpuhp_remove_state(self.0, true) };
    }
}

/// Runs `f` while no CPU comes or goes.
pub(crate) fn hold<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: The call is balanced below.
    unsafe { bindings::cpus_read_lock() };
    let result = f();
    // SAFETY: It balances the call above.
    unsafe { bindings::cpus_read_unlock() };
    result
}
