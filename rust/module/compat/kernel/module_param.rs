// SPDX-License-Identifier: GPL-2.0

//! Parameters, which are set at the load and do not appear in sysfs. They can only be `u8`.

use crate::bindings;
use core::cell::UnsafeCell;
use core::ffi::CStr;

/// A parameter's value.
#[repr(transparent)]
pub struct ModuleParamAccess<T>(UnsafeCell<T>);

// SAFETY: Only the loader writes it, and does so before any of the module's code runs.
unsafe impl<T: Sync> Sync for ModuleParamAccess<T> {}

impl<T: Copy> ModuleParamAccess<T> {
    #[doc(hidden)]
    pub const fn new(default: T) -> Self {
        Self(UnsafeCell::new(default))
    }

    /// What the user gave, or the default.
    pub fn value(&self) -> T {
        // SAFETY: Nothing writes it any more.
        unsafe { *self.0.get() }
    }
}

/// An entry of the section `__param`, which tells the loader of a parameter.
#[doc(hidden)]
#[repr(transparent)]
pub struct KernelParam(bindings::kernel_param);

// SAFETY: Only the kernel looks inside.
unsafe impl Sync for KernelParam {}

impl KernelParam {
    pub const fn new(name: &'static str, value: &'static ModuleParamAccess<u8>) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else {
            panic!("a parameter's name must be a C string");
        };
        Self(bindings::kernel_param {
            name: name.as_ptr().cast(),
            mod_: &raw mut bindings::__this_module,
            ops: &raw const bindings::param_ops_byte,
            perm: 0,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: value.0.get().cast(),
            },
        })
    }
}
