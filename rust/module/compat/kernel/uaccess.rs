// SPDX-License-Identifier: GPL-2.0

//! The memory of the calling process.

use crate::bindings;
use crate::error::{code::EFAULT, Result};

/// An address that a process gave, which may be any.
#[derive(Clone, Copy)]
pub struct UserPtr(usize);

impl UserPtr {
    /// Takes the address as it is.
    pub fn from_addr(address: usize) -> Self {
        Self(address)
    }
}

/// A range of such addresses.
pub struct UserSlice(UserPtr, usize);

impl UserSlice {
    /// `length` bytes from `start`.
    pub fn new(start: UserPtr, length: usize) -> Self {
        Self(start, length)
    }

    /// Starts to read it.
    pub fn reader(self) -> UserSliceReader {
        UserSliceReader(self)
    }

    /// Starts to fill it.
    pub fn writer(self) -> UserSliceWriter {
        UserSliceWriter(self)
    }
}

/// The part of a [`UserSlice`] that is yet to be read.
pub struct UserSliceReader(UserSlice);

impl UserSliceReader {
    /// Fails if there are not that many bytes, or the process may not read there.
    pub fn read_slice(&mut self, bytes: &mut [u8]) -> Result {
        let UserSlice(UserPtr(start), length) = self.0;
        let left = length.checked_sub(bytes.len()).ok_or(EFAULT)?;
        // SAFETY: It writes only `bytes`, and checks the address.
        if unsafe { bindings::stand_in_copy_from_user(bytes.as_mut_ptr(), start, bytes.len()) } != 0
        {
            return Err(EFAULT);
        }
        self.0 = UserSlice(UserPtr(start.wrapping_add(bytes.len())), left);
        Ok(())
    }
}

/// The part of a [`UserSlice`] that is yet to be filled.
pub struct UserSliceWriter(UserSlice);

impl UserSliceWriter {
    /// Fails if the bytes do not fit, or the process may not write there.
    pub fn write_slice(&mut self, bytes: &[u8]) -> Result {
        let UserSlice(UserPtr(start), length) = self.0;
        let left = length.checked_sub(bytes.len()).ok_or(EFAULT)?;
        // SAFETY: It reads only `bytes`, and checks the address.
        if unsafe { bindings::stand_in_copy_to_user(start, bytes.as_ptr(), bytes.len()) } != 0 {
            return Err(EFAULT);
        }
        self.0 = UserSlice(UserPtr(start.wrapping_add(bytes.len())), left);
        Ok(())
    }
}
