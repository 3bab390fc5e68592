// SPDX-License-Identifier: GPL-2.0

//! Memory that the kernel and programs share.

use super::bindings;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::AtomicU64;
use kernel::error::to_result;
use kernel::prelude::*;

/// A type that may live in such memory.
///
/// # Safety
///
/// It must be made of atomics and padding only, not be empty, and be aligned to at most a page.
pub(crate) unsafe trait Atomics {}

// SAFETY: It is one.
unsafe impl Atomics for AtomicU64 {}

/// # Invariants
///
/// `start` is from `vmalloc_user`, and `bytes` long.
pub(crate) struct UserMemory {
    start: NonNull<c_void>,
    bytes: usize,
}

// SAFETY: Any thread may free it.
unsafe impl Send for UserMemory {}
// SAFETY: It is reached through atomics only.
unsafe impl Sync for UserMemory {}

impl UserMemory {
    pub(crate) fn zeroed(bytes: usize) -> Result<Self> {
        // SAFETY: It has no preconditions.
        let start = NonNull::new(unsafe { bindings::pmuclock_vmalloc_user(bytes) });
        start.map(|start| Self { start, bytes }).ok_or(ENOMEM)
    }

    #[inline(always)]
    pub(crate) fn as_slice<T: Atomics>(&self) -> &[T] {
        // SAFETY: By the invariant the memory is page-aligned, and any bits are a valid `T`.
        unsafe { slice::from_raw_parts(self.start.as_ptr().cast(), self.bytes / size_of::<T>()) }
    }

    /// Maps it into a program, from the page `first` on.
    ///
    /// # Safety
    ///
    /// `vma` must be an area that `mmap` is setting up.
    pub(crate) unsafe fn map(&self, vma: *mut bindings::vm_area_struct, first: usize) -> Result {
        // SAFETY: By the caller's promise and the invariant. The call checks the area's length.
        to_result(unsafe { bindings::remap_vmalloc_range(vma, self.start.as_ptr(), first) })
    }
}

impl Drop for UserMemory {
    fn drop(&mut self) {
        // SAFETY: By the invariant. A mapping holds its own references to the pages.
        unsafe { bindings::vfree(self.start.as_ptr()) };
    }
}
