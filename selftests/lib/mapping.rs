// SPDX-License-Identifier: GPL-2.0

//! Memory that is shared with the kernel, a guest or a device.

use anyhow::{Context, Result};
use nix::sys::mman::{mmap, mprotect, munmap, MapFlags, ProtFlags};
use std::{ffi::c_void, fs::File, ptr::NonNull, slice, sync::atomic::AtomicU64};

/// # Invariants
///
/// It owns a readable mapping of `bytes` at `base`.
pub struct Mapping {
    base: NonNull<c_void>,
    bytes: usize,
}

// SAFETY: the memory is reached through atomics only, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// A store to its words kills the process.
    pub fn read_only(file: &File, bytes: usize) -> Result<Self> {
        Self::new(file, bytes, ProtFlags::empty(), MapFlags::MAP_SHARED, 0)
    }

    pub fn writable(file: &File, bytes: usize) -> Result<Self> {
        Self::new(file, bytes, ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED, 0)
    }

    pub fn new(
        file: &File,
        bytes: usize,
        access: ProtFlags,
        flags: MapFlags,
        offset: i64,
    ) -> Result<Self> {
        let (access, flags) = (access | ProtFlags::PROT_READ, flags - MapFlags::MAP_FIXED);
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let base = unsafe { mmap(None, bytes.try_into()?, access, flags, file, offset) };
        let base = base.context("mmap")?;
        Ok(Self { base, bytes })
    }

    pub fn address(&self) -> NonNull<c_void> {
        self.base
    }

    pub fn make_writable(&self) -> Result<()> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: by the invariant the mapping is ours, and this only adds to its access.
        unsafe { mprotect(self.base, self.bytes, access) }.context("mprotect")
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: by the invariant; a mapping is aligned, and any bits are valid.
        unsafe { slice::from_raw_parts(self.base.cast().as_ptr(), self.bytes / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: by the invariant the mapping is ours, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.base, self.bytes) };
    }
}
