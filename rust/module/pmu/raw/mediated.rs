// SPDX-License-Identifier: GPL-2.0

//! Whether KVM hands the whole PMU to its guests.
//!
//! Such a KVM cannot create a vCPU while any event counts in guests, and tells no other module that
//! it is in this mode. Only its vendor module's parameter shows it.

use crate::sys::bindings;
use crate::sys::notifier::{Link, Notifier, Registration};
use core::ffi::CStr;
use core::marker::PhantomData;
use core::mem::offset_of;
use kernel::prelude::*;

const MODULES: [&CStr; 2] = [c"kvm_amd", c"kvm_intel"];
const PARAMETER: &CStr = c"enable_mediated_pmu";

pub(crate) trait MediatedPmu {
    /// KVM is in that mode. It may come more than once, and may sleep.
    fn enabled();
}

/// # Safety
///
/// `module` must be null, or stay in memory during the call.
unsafe fn is_mediating(module: *const bindings::module) -> bool {
    // SAFETY: By the caller's promise. A module has `num_kp` parameters, each with a name, and one
    // whose operations are the kernel's boolean ones points to a `bool`. KVM clears it during its
    // load if the machine cannot do it.
    unsafe {
        !module.is_null()
            && (&raw const (*module).state).read_volatile() == bindings::MODULE_STATE_LIVE
            && (0..(*module).num_kp as usize).any(|n| {
                let parameter = (*module).kp.add(n);
                CStr::from_ptr((*parameter).name.cast()) == PARAMETER
                    && (*parameter).ops == &raw const bindings::param_ops_bool
                    && (*parameter)
                        .__bindgen_anon_1
                        .arg
                        .cast::<bool>()
                        .read_volatile()
            })
    }
}

/// Whether a module that is loaded now is in that mode.
pub(crate) fn is_enabled() -> bool {
    MODULES.into_iter().any(|name| {
        // SAFETY: Our own kobject is in the set of all modules' kobjects, each of which begins a
        // `module_kobject`. An unload waits for the reference that the search takes.
        unsafe {
            let set = (*bindings::pmuclock_this_module()).mkobj.kobj.kset;
            let found = bindings::kset_find_obj(set, name.as_ptr().cast());
            const { assert!(offset_of!(bindings::module_kobject, kobj) == 0) };
            let owner = found.cast::<bindings::module_kobject>();
            let mediating = !found.is_null() && is_mediating((*owner).mod_);
            bindings::kobject_put(found);
            mediating
        }
    })
}

struct Chain<M>(PhantomData<M>);

// SAFETY: These are the pair of a blocking chain.
unsafe impl<M: MediatedPmu> Notifier for Chain<M> {
    const REGISTER: Link = bindings::register_module_notifier;
    const UNREGISTER: Link = bindings::unregister_module_notifier;

    unsafe fn notify(_: c_ulong, module: *mut c_void) {
        // SAFETY: The chain passes a module, and holds it meanwhile.
        if unsafe { is_mediating(module.cast()) } {
            M::enabled();
        }
    }
}

/// Watches the modules that load from now on.
pub(crate) fn register<M: MediatedPmu>() -> Result<Registration> {
    Registration::new::<Chain<M>>()
}
