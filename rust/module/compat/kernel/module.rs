// SPDX-License-Identifier: GPL-2.0

//! Declaring a module.

use crate::error::{from_result, Result};
use crate::ffi::c_int;
use core::cell::UnsafeCell;

/// The module that is being loaded.
pub struct ThisModule(());

/// A module's state. Loading makes it, and unloading drops it.
pub trait Module: Sized + Send + Sync {
    /// An error fails the load.
    fn init(module: &'static ThisModule) -> Result<Self>;
}

/// Holds the state from the load until the unload.
pub struct Slot<M>(UnsafeCell<Option<M>>);

// SAFETY: Only `load` and `unload` touch it, and they never overlap.
unsafe impl<M: Send> Sync for Slot<M> {}

impl<M: Module> Slot<M> {
    /// An empty one.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(None))
    }

    /// # Safety
    ///
    /// Only the module's `module_init` function may call it.
    pub unsafe fn load(&self) -> c_int {
        from_result(|| {
            let state = M::init(&ThisModule(()))?;
            // SAFETY: By the caller's promise, nothing else uses the slot.
            unsafe { *self.0.get() = Some(state) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the module's `module_exit` function may call it.
    pub unsafe fn unload(&self) {
        // SAFETY: By the caller's promise, nothing else uses the slot.
        unsafe { *self.0.get() = None };
    }
}

/// Adds a line to what `modinfo` shows.
#[doc(hidden)]
#[macro_export]
macro_rules! modinfo {
    ($($part:expr),+) => {
        const _: () = {
            const LINE: &[u8] = ::core::concat!($($part),+, "\0").as_bytes();
            #[link_section = ".modinfo"]
            #[used(compiler)]
            static INFO: [u8; LINE.len()] = *LINE.first_chunk().unwrap();
        };
    };
}

/// Declares the module, and `module_parameters`. Kbuild gives it its name.
#[macro_export]
macro_rules! module {
    (
        type: $type:ty,
        name: $name:literal,
        authors: [$($author:literal),+],
        description: $description:literal,
        license: $license:literal,
        params: {
            $($parameter:ident: u8 {
                default: $default:literal,
                description: $about:literal,
            },)*
        },
    ) => {
        #[allow(non_upper_case_globals)]
        mod module_parameters {
            use $crate::module_param::ModuleParamAccess;
            $(pub(crate) static $parameter: ModuleParamAccess<u8> = ModuleParamAccess::new($default);)*
        }

        #[allow(unsafe_code)]
        const _: () = {
            $($crate::modinfo!("author=", $author);)+
            $crate::modinfo!("description=", $description);
            $crate::modinfo!("license=", $license);
            $(const _: () = {
                $crate::modinfo!("parm=", ::core::stringify!($parameter), ":", $about);
                $crate::modinfo!("parmtype=", ::core::stringify!($parameter), ":u8");
                #[link_section = "__param"]
                #[used(compiler)]
                static PARAMETER: $crate::module_param::KernelParam = $crate::module_param::KernelParam::new(
                    ::core::concat!(::core::stringify!($parameter), "\0"),
                    &module_parameters::$parameter,
                );
            };)*

            static SLOT: $crate::Slot<$type> = $crate::Slot::new();

            #[no_mangle]
            unsafe extern "C" fn stand_in_load() -> $crate::ffi::c_int {
                // SAFETY: Only the `module_init` function of helpers.c calls this.
                unsafe { SLOT.load() }
            }

            #[no_mangle]
            unsafe extern "C" fn stand_in_unload() {
                // SAFETY: Only the `module_exit` function of helpers.c calls this.
                unsafe { SLOT.unload() }
            }
        };
    };
}
