// SPDX-License-Identifier: GPL-2.0

//! Whether KVM hands the whole PMU to its guests.
//!
//! Such a KVM cannot create a vCPU while any event counts in guests, and tells no other module that
//! it is in this mode. Only its vendor module's parameter shows it. A KVM that is built in has no
//! `struct module`, so this finds the parameter as sysfs does.

use crate::sys::bindings;
use crate::sys::notifier::{Link, Notifier, Registration};
use core::ffi::CStr;
use core::marker::PhantomData;
use core::{mem::offset_of, ptr};
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;

const MODULES: [&CStr; 2] = [c"kvm_amd", c"kvm_intel"];
const PARAMETER: &CStr = c"enable_mediated_pmu";

pub(crate) trait MediatedPmu {
    /// KVM is in that mode. It may come more than once, and may sleep.
    fn enabled();
}

/// Whether the parameter is on. KVM clears it as it starts, if the machine cannot do it.
///
/// # Safety
///
/// `owner` must be the kobject of a module that is built in, or that is live and held.
unsafe fn is_on(owner: *mut bindings::module_kobject) -> bool {
    let mut text = KVec::<c_char>::new();
    if (0..PAGE_SIZE).any(|_| text.push(0, GFP_KERNEL).is_err()) {
        // Leaving guests' cycles out does less harm than keeping VMs from starting.
        return true;
    }
    // SAFETY: By the caller's promise its directory and attributes stay. The attribute behind a file
    // in `parameters` begins a `module_attribute`, whose `show` writes at most a page.
    unsafe {
        let find = |directory: *mut bindings::kernfs_node, name: &CStr| match directory.is_null() {
            true => ptr::null_mut(),
            false => bindings::kernfs_find_and_get_ns(directory, name.as_ptr().cast(), ptr::null()),
        };
        let parameters = find((*owner).kobj.sd, c"parameters");
        let file = find(parameters, PARAMETER);
        let is_on = !file.is_null() && {
            let attribute = (*file).priv_.cast::<bindings::module_attribute>();
            let shown = (*attribute)
                .show
                .map(|show| show(attribute, owner, text.as_mut_ptr()));
            shown > Some(0) && text[0] == b'Y' as c_char
        };
        bindings::kernfs_put(file);
        bindings::kernfs_put(parameters);
        is_on
    }
}

/// Whether a KVM that is there now is in that mode.
pub(crate) fn is_enabled() -> bool {
    MODULES.into_iter().any(|name| {
        // SAFETY: Our own kobject is in the set of all modules' kobjects, each of which begins a
        // `module_kobject`. An unload waits for the reference that the search takes before it frees
        // the module, and cannot begin while the module is held.
        unsafe {
            let set = (*bindings::pmuclock_this_module()).mkobj.kobj.kset;
            let found = bindings::kset_find_obj(set, name.as_ptr().cast());
            const { assert!(offset_of!(bindings::module_kobject, kobj) == 0) };
            let owner = found.cast::<bindings::module_kobject>();
            let mediating = !found.is_null() && {
                let module = (*owner).mod_;
                let is_live = module.is_null()
                    || (&raw const (*module).state).read_volatile() == bindings::MODULE_STATE_LIVE;
                is_live && bindings::try_module_get(module) && {
                    let is_on = is_on(owner);
                    bindings::module_put(module);
                    is_on
                }
            };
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

    unsafe fn notify(state: c_ulong, _: *mut c_void) {
        if state == bindings::MODULE_STATE_LIVE as c_ulong && is_enabled() {
            M::enabled();
        }
    }
}

/// Watches the modules that load from now on.
pub(crate) fn register<M: MediatedPmu>() -> Result<Registration> {
    Registration::new::<Chain<M>>()
}
