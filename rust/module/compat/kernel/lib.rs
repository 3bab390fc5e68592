// SPDX-License-Identifier: GPL-2.0

//! A stand-in for Rust-for-Linux's `kernel` crate, for kernels that do not provide it.
//!
//! It has only what the module uses, under the same names and with the same meanings. It is linked
//! into the module together with `core` and `alloc`, so the module imports nothing of Rust's.

#![no_std]
#![feature(allocator_api, coerce_unsized, unsize)]

extern crate alloc as heap;
extern crate self as kernel;

pub mod alloc;
pub mod error;
pub mod mm;
pub mod module_param;
pub mod print;
pub mod seq_file;
pub mod uaccess;

mod module;

pub use core::fmt;
pub use module::{Module, ThisModule};

#[doc(hidden)]
pub use module::Slot;

#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    missing_docs,
    non_camel_case_types,
    non_upper_case_globals,
    unreachable_pub
)]
mod bindings {
    include!(env!("PMUCLOCK_KERNEL_BINDINGS"));
}

/// C's types as the kernel has them: `char` is unsigned, and `long` holds a pointer.
#[allow(missing_docs, non_camel_case_types)]
pub mod ffi {
    pub use core::ffi::{c_int, c_longlong, c_schar, c_short};
    pub use core::ffi::{c_uchar, c_uint, c_ulonglong, c_ushort, c_void};

    pub type c_char = u8;
    pub type c_long = isize;
    pub type c_ulong = usize;
}

/// What nearly every file needs.
pub mod prelude {
    pub use crate::alloc::{KBox, KVVec, KVec, GFP_KERNEL};
    pub use crate::error::{code::*, Error, Result};
    pub use crate::ffi::*;
    pub use crate::uaccess::UserPtr;
    pub use crate::{module, pr_err, pr_notice, static_assert, ThisModule};
}

/// Processors.
pub mod cpu {
    /// One more than the highest number of a possible CPU.
    #[inline]
    pub fn nr_cpu_ids() -> u32 {
        // SAFETY: It has no preconditions.
        unsafe { crate::bindings::stand_in_nr_cpu_ids() }
    }
}

/// Pages of memory.
pub mod page {
    /// The binary logarithm of [`PAGE_SIZE`].
    pub const PAGE_SHIFT: usize = crate::bindings::STAND_IN_PAGE_SHIFT as usize;
    /// The bytes in a page.
    pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;
}

/// Sharing between threads.
pub mod sync {
    pub use crate::alloc::Arc;
}

/// Types for the border with C.
pub mod types {
    use core::{cell::UnsafeCell, marker::PhantomPinned, mem::MaybeUninit};

    /// A value that C owns: it may be uninitialised, and may change behind a shared reference.
    #[repr(transparent)]
    pub struct Opaque<T>(UnsafeCell<MaybeUninit<T>>, PhantomPinned);

    impl<T> Opaque<T> {
        /// Holds `value`.
        pub const fn new(value: T) -> Self {
            Self(UnsafeCell::new(MaybeUninit::new(value)), PhantomPinned)
        }

        /// Holds zeroes.
        pub const fn zeroed() -> Self {
            Self(UnsafeCell::new(MaybeUninit::zeroed()), PhantomPinned)
        }

        /// The value's address.
        pub const fn get(&self) -> *mut T {
            self.0.get().cast()
        }
    }
}

/// Constants that user space shares.
pub mod uapi {
    pub use crate::bindings::{ENODATA, EOPNOTSUPP};
}

/// Fails the build unless a constant expression holds.
#[macro_export]
macro_rules! static_assert {
    ($condition:expr) => {
        const _: () = ::core::assert!($condition);
    };
}

/// Joins string literals that stand side by side, as C does.
#[macro_export]
macro_rules! concat_literals {
    ($($literal:literal)*) => { ::core::concat!($($literal),*) };
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    print::print(print::Level::Emergency, format_args!("{info}\n"));
    loop {
        // SAFETY: It has no preconditions.
        unsafe { bindings::stand_in_bug_on(true) };
    }
}
