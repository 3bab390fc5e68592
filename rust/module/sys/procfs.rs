// SPDX-License-Identifier: GPL-2.0

//! A directory in procfs, and its files.

use super::bindings;
use core::ffi::CStr;
use core::ptr::{self, NonNull};
use kernel::prelude::*;
use kernel::seq_file::SeqFile;
use kernel::sync::Arc;

/// # Invariants
///
/// The entry is registered, and this value owns it.
pub(crate) struct Entry(NonNull<bindings::proc_dir_entry>);

// SAFETY: Any thread may remove it.
unsafe impl Send for Entry {}
// SAFETY: procfs does its own locking.
unsafe impl Sync for Entry {}

impl Entry {
    /// # Safety
    ///
    /// `raw` must be null or newly created. Its directory must outlive the value.
    pub(crate) unsafe fn new(raw: *mut bindings::proc_dir_entry) -> Result<Self> {
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::proc_dir_entry {
        self.0.as_ptr()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It waits for operations under way, and closes open files.
        unsafe { bindings::proc_remove(self.as_ptr()) };
    }
}

/// The directory, which each of its files holds.
pub(crate) struct Dir(pub(crate) Entry);

impl Dir {
    pub(crate) fn new(name: &CStr) -> Result<Arc<Self>> {
        let name = name.as_ptr().cast();
        // SAFETY: The name is copied, and the parent is `/proc` itself.
        let entry = unsafe { Entry::new(bindings::proc_mkdir(name, ptr::null_mut())) }?;
        Ok(Arc::new(Self(entry), GFP_KERNEL)?)
    }
}

/// The contents of a [`TextFile`].
pub(crate) trait Show: Send + Sync {
    fn show(&self, file: &SeqFile);
}

/// A file that anyone may read.
pub(crate) struct TextFile<S> {
    _entry: Entry,
    _contents: KBox<S>,
    _dir: Arc<Dir>,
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
        // SAFETY: The name is copied. The entry is dropped before the contents and the directory.
        let entry = unsafe {
            Entry::new(bindings::proc_create_single_data(
                name.as_ptr().cast(),
                0o444,
                dir.0.as_ptr(),
                Some(show::<S>),
                data,
            ))
        }?;
        Ok(Self {
            _entry: entry,
            _contents: contents,
            _dir: dir,
        })
    }
}

/// A file with operations of its own.
pub(crate) struct File {
    entry: Entry,
    _dir: Arc<Dir>,
}

impl File {
    pub(crate) const NO_OPERATIONS: bindings::proc_ops = {
        // SAFETY: Its fields are flags and optional functions.
        unsafe { core::mem::zeroed() }
    };

    /// # Safety
    ///
    /// The operations must be sound for any open of the file.
    pub(crate) unsafe fn new(
        dir: Arc<Dir>,
        name: &CStr,
        mode: u16,
        operations: &'static bindings::proc_ops,
    ) -> Result<Self> {
        let (name, parent) = (name.as_ptr().cast(), dir.0.as_ptr());
        // SAFETY: The name is copied. The entry is dropped before the directory.
        let entry = unsafe { Entry::new(bindings::proc_create(name, mode, parent, operations)) }?;
        Ok(Self { entry, _dir: dir })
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
