// SPDX-License-Identifier: GPL-2.0

//! A directory in procfs, and its files.

use super::bindings;
use core::ffi::CStr;
use core::ptr::{self, NonNull};
use kernel::prelude::*;
use kernel::seq_file::SeqFile;
use kernel::sync::Arc;

/// A file in procfs, which keeps its directory in place.
///
/// # Invariants
///
/// `entry` is registered, and this value owns it.
pub(crate) struct File {
    entry: NonNull<bindings::proc_dir_entry>,
    _parent: Option<Arc<Dir>>,
}

// SAFETY: Any thread may remove it.
unsafe impl Send for File {}
// SAFETY: procfs does its own locking.
unsafe impl Sync for File {}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It waits for operations under way, and closes open files.
        unsafe { bindings::proc_remove(self.entry.as_ptr()) };
    }
}

/// A directory directly under `/proc`.
pub(crate) struct Dir(File);

impl Dir {
    pub(crate) fn new(name: &CStr) -> Result<Arc<Self>> {
        let name = name.as_ptr().cast();
        // SAFETY: The name is copied, and the parent is `/proc` itself.
        let file = unsafe { File::own(bindings::proc_mkdir(name, ptr::null_mut()), None) }?;
        Ok(Arc::new(Self(file), GFP_KERNEL)?)
    }
}

/// The contents of a [`TextFile`].
pub(crate) trait Show: Send + Sync + 'static {
    fn show(&self, file: &SeqFile);
}

/// A file that anyone may read.
pub(crate) struct TextFile<S> {
    _file: File,
    _contents: KBox<S>,
}

impl<S: Show> TextFile<S> {
    pub(crate) fn new(dir: Arc<Dir>, name: &CStr, contents: S) -> Result<Self> {
        unsafe extern "C" fn show<S: Show>(file: *mut bindings::seq_file, _: *mut c_void) -> c_int {
            // SAFETY: The file is locked for us, and its private data is the contents, which
            // outlive the entry.
            unsafe { (*(*file).private.cast::<S>()).show(SeqFile::from_raw(file.cast())) };
            0
        }

        let contents = KBox::new(contents, GFP_KERNEL)?;
        let data = ptr::from_ref::<S>(&contents).cast_mut().cast();
        let (name, parent) = (name.as_ptr().cast(), dir.0.entry.as_ptr());
        // SAFETY: The name is copied, and the file is dropped before the contents.
        let file = unsafe {
            let entry =
                bindings::proc_create_single_data(name, 0o444, parent, Some(show::<S>), data);
            File::own(entry, Some(dir))
        }?;
        Ok(Self {
            _file: file,
            _contents: contents,
        })
    }
}

impl File {
    pub(crate) const NO_OPERATIONS: bindings::proc_ops = {
        // SAFETY: Its fields are flags and optional functions.
        unsafe { core::mem::zeroed() }
    };

    /// # Safety
    ///
    /// `entry` must be null, or newly created in `_parent`.
    unsafe fn own(entry: *mut bindings::proc_dir_entry, _parent: Option<Arc<Dir>>) -> Result<Self> {
        let entry = NonNull::new(entry).ok_or(ENOMEM)?;
        Ok(Self { entry, _parent })
    }

    /// # Safety
    ///
    /// The operations must be sound for any open of the file.
    pub(crate) unsafe fn new(
        dir: Arc<Dir>,
        name: &CStr,
        mode: u16,
        operations: &'static bindings::proc_ops,
    ) -> Result<Self> {
        let (name, parent) = (name.as_ptr().cast(), dir.0.entry.as_ptr());
        // SAFETY: The name is copied, and the caller vouches for the operations.
        unsafe {
            Self::own(
                bindings::proc_create(name, mode, parent, operations),
                Some(dir),
            )
        }
    }

    /// A file that only root may write. A write calls `F`, and its text is ignored.
    pub(crate) fn trigger<F: Fn() -> Result + Copy + Sync + 'static>(
        dir: Arc<Dir>,
        name: &CStr,
        _: F,
    ) -> Result<Self> {
        extern "C" fn write<F: Fn() -> Result>(
            _: *mut bindings::file,
            _: *const c_char,
            length: usize,
            _: *mut bindings::loff_t,
        ) -> isize {
            const { assert!(size_of::<F>() == 0) };
            // SAFETY: `F` takes no memory, and `trigger` was given one that it may copy and share.
            let function = unsafe { NonNull::<F>::dangling().as_ref() };
            function().map_or_else(|error| error.to_errno() as isize, |()| length as isize)
        }

        let operations = &const {
            bindings::proc_ops {
                proc_write: Some(write::<F>),
                ..Self::NO_OPERATIONS
            }
        };
        // SAFETY: The one operation ignores its pointers.
        unsafe { Self::new(dir, name, 0o200, operations) }
    }

    pub(crate) fn set_size(&self, bytes: usize) {
        // SAFETY: The entry is registered.
        unsafe { bindings::proc_set_size(self.entry.as_ptr(), bytes as i64) };
    }
}
