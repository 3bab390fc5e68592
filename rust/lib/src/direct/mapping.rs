// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory mappings, made and undone without touching `errno`.

use crate::error::{checked, Error};
use std::{ffi::c_int, os::fd::RawFd, ptr};

/// # Invariants
///
/// It owns a readable mapping of `bytes` at `address`.
#[derive(Debug)]
pub(crate) struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    /// A read-only view of a file.
    pub(crate) fn of(file: RawFd, offset: usize, bytes: usize) -> Result<Self, Error> {
        Self::new(bytes, libc::PROT_READ, libc::MAP_SHARED, file, offset)
    }

    /// Writable zeroes, which a forked child sees as zeroes again.
    pub(crate) fn wiped_on_fork(bytes: usize) -> Result<Self, Error> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let this = Self::new(bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)?;
        // SAFETY: The mapping is ours.
        checked(|| unsafe { libc::madvise(this.address as _, bytes, libc::MADV_WIPEONFORK) })?;
        Ok(this)
    }

    fn new(
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: RawFd,
        offset: usize,
    ) -> Result<Self, Error> {
        let (anywhere, offset) = (ptr::null_mut(), offset as libc::off_t);
        // SAFETY: A new mapping disturbs no other.
        let map = || unsafe { libc::mmap(anywhere, bytes, access, flags, file, offset) } as isize;
        let address = checked(map)? as usize;
        Ok(Self { address, bytes })
    }

    #[inline(always)]
    pub(crate) fn as_ptr<T>(&self) -> *const T {
        self.address as *const T
    }

    /// # Safety
    ///
    /// `address` and `bytes` must be those of a mapping that was forgotten, and is taken back once.
    pub(crate) unsafe fn from_address(address: usize, bytes: usize) -> Self {
        Self { address, bytes }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        let _ = checked(|| unsafe { libc::munmap(self.address as _, self.bytes) });
    }
}
