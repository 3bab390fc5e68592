// SPDX-License-Identifier: GPL-2.0

//! The kernel's error numbers.

use crate::alloc::AllocError;
use crate::bindings;
use crate::ffi::c_int;
use core::fmt;

/// # Invariants
///
/// The number is negative, and no less than `-MAX_ERRNO`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(c_int);

/// The result of most things that can fail.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

macro_rules! codes {
    ($($name:ident)+) => {
        /// The errors that the module names.
        #[allow(missing_docs)]
        pub mod code {
            use super::{bindings, c_int, Error};
            $(pub const $name: Error = Error(-(bindings::$name as c_int));)+
        }

        impl fmt::Debug for Error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(code::$name => f.write_str(stringify!($name)),)+
                    Self(number) => write!(f, "Error({})", -number),
                }
            }
        }
    };
}

codes!(E2BIG EACCES EAGAIN EBADF EBUSY EFAULT EINVAL ENODEV ENOENT ENOMEM ENOSPC ENOTTY ENXIO EPERM);

const NUMBERS: core::ops::Range<isize> = -(bindings::MAX_ERRNO as isize)..0;

impl Error {
    /// The error of this negative number, or `EINVAL` if there is none.
    pub fn from_errno(number: c_int) -> Self {
        match NUMBERS.contains(&(number as isize)) {
            true => Self(number),
            false => code::EINVAL,
        }
    }

    /// Its negative number.
    pub fn to_errno(self) -> c_int {
        self.0
    }
}

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        code::ENOMEM
    }
}

/// Reads the `int` of a C function, which is negative for an error.
pub fn to_result(number: c_int) -> Result {
    match number {
        0.. => Ok(()),
        _ => Err(Error::from_errno(number)),
    }
}

/// Reads the pointer of a C function that uses `ERR_PTR`.
pub fn from_err_ptr<T>(pointer: *mut T) -> Result<*mut T> {
    match pointer.addr() as isize {
        number if NUMBERS.contains(&number) => Err(Error(number as c_int)),
        _ => Ok(pointer),
    }
}

/// Runs `f`, and gives its result as C expects it.
pub fn from_result<T: From<i16>>(f: impl FnOnce() -> Result<T>) -> T {
    f().unwrap_or_else(|error| T::from(error.0 as i16))
}
