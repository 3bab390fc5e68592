// SPDX-License-Identifier: GPL-2.0

//! A file in procfs that can be mapped once one ioctl has set it up.

use super::bindings;
use super::module::ModuleRef;
use super::procfs::{Dir, File};
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::{
    AtomicPtr,
    Ordering::{AcqRel, Acquire},
};
use kernel::error::from_result;
use kernel::prelude::*;
use kernel::sync::Arc;

/// What the ioctl sets up for one open of the file. It is dropped once the file is closed and
/// unmapped. The module is held until then, which procfs would not do.
pub(crate) trait Mapped: Send + Sync + Sized {
    /// The number of the ioctl.
    const REQUEST: u32;

    /// Carries out the ioctl, and gives what that is to return. It may sleep.
    ///
    /// # Safety
    ///
    /// `file` must be open, and the value must be dropped by the end of its `release`.
    unsafe fn new(file: *mut bindings::file, argument: usize) -> Result<(Self, c_long)>;

    /// Fills a new mapping. It runs under the caller's `mmap_lock`.
    ///
    /// # Safety
    ///
    /// `vma` must be an area of that file, which `mmap` is setting up.
    unsafe fn map(&self, vma: *mut bindings::vm_area_struct) -> Result;
}

pub(crate) fn create<M: Mapped>(dir: Arc<Dir>, name: &CStr, mode: u16) -> Result<File> {
    let operations = &const {
        bindings::proc_ops {
            proc_ioctl: Some(ioctl::<M>),
            proc_mmap: Some(mmap::<M>),
            proc_release: Some(release::<M>),
            ..File::NO_OPERATIONS
        }
    };
    // SAFETY: They agree on the private data, which starts as null.
    unsafe { File::new(dir, name, mode, operations) }
}

/// The file's private data: null, or from a `KBox` that lasts until `release`. The module is let go
/// of last.
///
/// # Safety
///
/// `file` must be an open of the file of `M`, and outlive the result.
unsafe fn state<'a, M>(file: *mut bindings::file) -> &'a AtomicPtr<(M, ModuleRef)> {
    // SAFETY: By the caller's promise, and nothing else uses the field.
    unsafe { AtomicPtr::from_ptr((&raw mut (*file).private_data).cast()) }
}

// Only procfs calls these, with an open file.

unsafe extern "C" fn ioctl<M: Mapped>(
    file: *mut bindings::file,
    request: c_uint,
    argument: c_ulong,
) -> c_long {
    from_result(|| {
        if request != M::REQUEST {
            return Err(ENOTTY);
        }
        let module = ModuleRef::get().ok_or(ENODEV)?;
        // SAFETY: The caller holds the file, and the value is dropped here or in `release`.
        let ((mapped, result), state) = unsafe { (M::new(file, argument)?, state::<M>(file)) };
        let new = KBox::into_raw(KBox::new((mapped, module), GFP_KERNEL)?);
        let stored = state.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
        if stored.is_err() {
            // SAFETY: It was made above, and not stored.
            drop(unsafe { KBox::from_raw(new) });
            return Err(EBUSY);
        }
        Ok(result)
    })
}

unsafe extern "C" fn mmap<M: Mapped>(
    file: *mut bindings::file,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: The caller holds the file, and with it the state.
        let (mapped, _) = unsafe { state::<M>(file).load(Acquire).as_ref() }.ok_or(EACCES)?;
        // SAFETY: The area is this file's, and is being set up.
        unsafe { mapped.map(vma) }.map(|()| 0)
    })
}

unsafe extern "C" fn release<M: Mapped>(
    _: *mut bindings::inode,
    file: *mut bindings::file,
) -> c_int {
    // SAFETY: The file is still there.
    let state = unsafe { state::<M>(file) }.swap(ptr::null_mut(), Acquire);
    if !state.is_null() {
        // SAFETY: It came from `ioctl`, and the swap gave it to us alone.
        drop(KBox::into_inner(unsafe { KBox::from_raw(state) }));
    }
    0
}
