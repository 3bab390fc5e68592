// SPDX-License-Identifier: GPL-2.0

//! The file through which programs map a user page, and a guest's programs the host's page.

use crate::guest::HostPageFile;
use crate::pmuclock_core::user::{HOST_PAGE_OFFSET, IOCTL_GRANT};
use crate::sys::mapped_file::{self, Mapped};
use crate::sys::procfs::{Dir, File};
use crate::sys::vmalloc::UserMemory;
use crate::sys::{bindings, posix_clock};
use core::ffi::CStr;
use kernel::page::PAGE_SHIFT;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The right of one open of the file to be mapped. It is dropped once the file is closed and
/// unmapped.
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
    mapped_file::create::<Open<G>>(dir, name, 0o444)
}

struct Open<G>(G, Option<HostPageFile>);

// SAFETY: `HostPageFile` only hands the file's address space to kernel functions that lock it.
unsafe impl<G: Grant> Send for Open<G> {}
// SAFETY: As above.
unsafe impl<G: Grant> Sync for Open<G> {}

impl<G: Grant> Mapped for Open<G> {
    const REQUEST: u32 = IOCTL_GRANT;

    unsafe fn new(file: *mut bindings::file, descriptor: usize) -> Result<(Self, c_long)> {
        let mut minor = None;
        posix_clock::with_open_descriptor(descriptor as u32, |found| minor = Some(found));
        let grant = G::new(minor.ok_or(EBADF)?)?;
        let host_page = grant.shows_host_page().then(|| {
            // SAFETY: By the caller's promise, the value is gone by the end of the file's `release`.
            unsafe { HostPageFile::new(file) }
        });
        Ok((Self(grant, host_page.transpose()?), 0))
    }

    unsafe fn map(&self, vma: *mut bindings::vm_area_struct) -> Result {
        // SAFETY: By the caller's promise the area is being set up, under its address space's lock.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        area.try_clear_maywrite().map_err(|_| EACCES)?;
        // SAFETY: As above.
        let first = unsafe { (*vma).vm_pgoff };
        match &self.1 {
            Some(host_page) if first == HOST_PAGE_OFFSET >> PAGE_SHIFT => {
                // SAFETY: It is an area of this file, which can never be written.
                unsafe { host_page.map(vma) }
            }
            // SAFETY: The area is being set up.
            _ => unsafe { self.0.memory().map(vma, first) },
        }
    }
}
