// SPDX-License-Identifier: GPL-2.0

//! The file through which programs map a user page, and a guest's programs the host's page.

use crate::guest::HostPageFile;
use crate::pmuclock_core::user::{HOST_PAGE_OFFSET, IOCTL_GRANT};
use crate::sys::module::ModuleRef;
use crate::sys::procfs::{Dir, File};
use crate::sys::vmalloc::UserMemory;
use crate::sys::{bindings, posix_clock};
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::{
    AtomicPtr,
    Ordering::{AcqRel, Acquire},
};
use kernel::error::from_result;
use kernel::page::PAGE_SHIFT;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The right of one open of the file to be mapped. It is dropped once the file is closed and
/// unmapped, and holds the module until then, which procfs would not.
pub(crate) trait Grant: Send + Sync + Sized {
    /// The caller has shown an open device of this minor number. It may sleep.
    fn new(minor: usize) -> Result<Self>;
    /// What to map. It runs under the caller's `mmap_lock`.
    fn memory(&self) -> &UserMemory;
    /// Whether the host's page may be mapped too.
    fn shows_host_page(&self) -> bool;
}

/// Makes a file that anyone may open, and that gives nothing without a [`Grant`].
pub(crate) fn create<G: Grant>(dir: Arc<Dir>, name: &CStr) -> Result<File> {
    let operations = &const {
        bindings::proc_ops {
            proc_ioctl: Some(ioctl::<G>),
            proc_mmap: Some(mmap::<G>),
            proc_release: Some(release::<G>),
            ..File::NO_OPERATIONS
        }
    };
    // SAFETY: They agree on the private data, which starts as null.
    unsafe { File::new(dir, name, 0o444, operations) }
}

// Only procfs calls these, with an open file.

/// The module is let go of last.
type State<G> = (G, Option<HostPageFile>, ModuleRef);

/// The file's private data: null, or from a `KBox` that lasts until `release`.
///
/// # Safety
///
/// `file` must be an open of the file of `G`, and outlive the result.
unsafe fn state<'a, G>(file: *mut bindings::file) -> &'a AtomicPtr<State<G>> {
    // SAFETY: By the caller's promise, and nothing else uses the field.
    unsafe { AtomicPtr::from_ptr((&raw mut (*file).private_data).cast()) }
}

unsafe extern "C" fn ioctl<G: Grant>(
    file: *mut bindings::file,
    request: c_uint,
    descriptor: c_ulong,
) -> c_long {
    from_result(|| {
        if request != IOCTL_GRANT {
            return Err(ENOTTY);
        }
        let mut minor = None;
        posix_clock::with_open_descriptor(descriptor as u32, |found| minor = Some(found));
        let minor = minor.ok_or(EBADF)?;
        let module = ModuleRef::get().ok_or(ENODEV)?;
        let grant = G::new(minor)?;
        let host_page = grant.shows_host_page().then(|| {
            // SAFETY: The caller holds the file, and the state is gone by the end of its `release`.
            unsafe { HostPageFile::new(file) }
        });
        let new = KBox::into_raw(KBox::new(
            (grant, host_page.transpose()?, module),
            GFP_KERNEL,
        )?);
        // SAFETY: The caller holds the file.
        let state = unsafe { state::<G>(file) };
        if state
            .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire)
            .is_err()
        {
            // SAFETY: It was made above, and not stored.
            drop(unsafe { KBox::from_raw(new) });
            return Err(EBUSY);
        }
        Ok(0)
    })
}

unsafe extern "C" fn mmap<G: Grant>(
    file: *mut bindings::file,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: The caller holds the file, and with it the state.
        let state = unsafe { state::<G>(file).load(Acquire).as_ref() };
        let (grant, host_page, _) = state.ok_or(EACCES)?;
        // SAFETY: The area is being set up, under its address space's lock.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        area.try_clear_maywrite().map_err(|_| EACCES)?;
        // SAFETY: As above.
        let first = unsafe { (*vma).vm_pgoff };
        match host_page {
            Some(host_page) if first == HOST_PAGE_OFFSET >> PAGE_SHIFT => {
                // SAFETY: It is an area of this file, which can never be written.
                unsafe { host_page.map(vma) }?
            }
            // SAFETY: The area is being set up.
            _ => unsafe { grant.memory().map(vma, first) }?,
        }
        Ok(0)
    })
}

unsafe extern "C" fn release<G: Grant>(
    _: *mut bindings::inode,
    file: *mut bindings::file,
) -> c_int {
    // SAFETY: The file is still there.
    let state = unsafe { state::<G>(file) }.swap(ptr::null_mut(), Acquire);
    if !state.is_null() {
        // SAFETY: It came from `ioctl`, and the swap gave it to us alone.
        drop(KBox::into_inner(unsafe { KBox::from_raw(state) }));
    }
    0
}
