// SPDX-License-Identifier: GPL-2.0

//! Programs' read-only mappings of the host's page, whose device may be unplugged at any time.
//!
//! Pages are filled in as they are touched, and taken out again whenever the device changes. Where
//! there is no device a mapping shows zeroes, so a read of it never raises a signal.

use crate::pmuclock_core::{page::MAX_BYTES, user::HOST_PAGE_OFFSET};
use crate::sys::bindings;
use crate::sys::mutex::Mutex;
use core::ops::Range;
use kernel::page::PAGE_SHIFT;
use kernel::prelude::*;

/// # Invariants
///
/// `frames` are a device's memory, and no mapping has a page of any other device. `files` holds the
/// address space of each [`HostPageFile`].
struct Mappings {
    frames: Range<usize>,
    files: KVec<*mut bindings::address_space>,
}

// SAFETY: An address space has its own locks.
unsafe impl Send for Mappings {}

static STATE: Mutex<Mappings> = Mutex::new(
    c"pmuclock_host_page",
    Mappings {
        frames: 0..0,
        files: KVec::new(),
    },
);

/// Has every mapping show these page frames, and no others.
///
/// # Safety
///
/// Until the next call, they must be a device's memory that any [`HostPageFile`] may read.
pub(super) unsafe fn show(frames: Range<usize>) {
    let mut state = STATE.lock();
    state.frames = frames;
    for &file in state.files.iter() {
        // SAFETY: A listed file is open, and holds its address space.
        unsafe {
            bindings::unmap_mapping_range(file, HOST_PAGE_OFFSET as i64, MAX_BYTES as i64, 1)
        };
    }
}

/// An open file whose bytes from [`HOST_PAGE_OFFSET`] on are the host's page.
pub(crate) struct HostPageFile(*mut bindings::address_space);

impl HostPageFile {
    /// # Safety
    ///
    /// `file` must not be freed before the value is dropped. The value must outlast the file's
    /// mappings, and the module must too.
    pub(crate) unsafe fn new(file: *mut bindings::file) -> Result<Self> {
        // SAFETY: By the caller's promise.
        let space = unsafe { (*file).f_mapping };
        STATE.lock().files.push(space, GFP_KERNEL)?;
        Ok(Self(space))
    }

    /// # Safety
    ///
    /// `vma` must be a new area of this file that starts at [`HOST_PAGE_OFFSET`], and that can never
    /// be written.
    pub(crate) unsafe fn map(&self, vma: *mut bindings::vm_area_struct) -> Result {
        /// Nothing writes to it.
        static mut OPERATIONS: bindings::vm_operations_struct = bindings::vm_operations_struct {
            fault: Some(fault),
            // SAFETY: It is a C structure, for which zeroes are valid.
            ..unsafe { core::mem::zeroed() }
        };

        // SAFETY: By the caller's promise.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        if area.end() - area.start() > MAX_BYTES {
            return Err(EINVAL);
        }
        area.try_clear_mayexec().map_err(|_| EACCES)?;
        area.set_io();
        area.set_dontexpand();
        area.set_dontdump();
        // SAFETY: By the caller's promise, nothing else uses the area yet.
        unsafe {
            bindings::pmuclock_vm_set_pfnmap(vma);
            (*vma).vm_ops = &raw const OPERATIONS;
        }
        Ok(())
    }
}

impl Drop for HostPageFile {
    fn drop(&mut self) {
        let files = &mut STATE.lock().files;
        if let Some(index) = files.iter().position(|&file| file == self.0) {
            let _ = files.remove(index);
        }
        if files.is_empty() {
            *files = KVec::new();
        }
    }
}

/// Only the kernel calls this, for an area that [`HostPageFile::map`] has set up.
unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
    // SAFETY: The fault is ours for the length of the call.
    let place = unsafe { &(*fault).__bindgen_anon_1 };
    let index = place.pgoff.wrapping_sub(HOST_PAGE_OFFSET >> PAGE_SHIFT);
    let state = STATE.lock();
    // SAFETY: The area is read-only, and maps page frames directly. While we hold the lock `show`
    // cannot run, so it will find this page and take it out.
    unsafe {
        match state.frames.clone().nth(index) {
            Some(frame) => insert_cached(place.vma, place.address, frame),
            None => {
                bindings::vmf_insert_pfn(place.vma, place.address, bindings::pmuclock_zero_pfn())
            }
        }
    }
}

#[cfg(not(CONFIG_X86_64))]
use bindings::vmf_insert_pfn as insert_cached;

/// Writes the page-table entry itself, as i915's `remap_io_mapping` does. Each exported function that
/// would do so takes the memory type from PAT, which makes PCI memory uncached; see [`super::ivshmem`].
///
/// # Safety
///
/// As for `vmf_insert_pfn`.
#[cfg(CONFIG_X86_64)]
unsafe fn insert_cached(
    vma: *mut bindings::vm_area_struct,
    address: usize,
    frame: usize,
) -> bindings::vm_fault_t {
    type Wanted = (*mut bindings::vm_area_struct, usize);

    unsafe extern "C" fn set(
        entry: *mut bindings::pte_t,
        address: usize,
        wanted: *mut c_void,
    ) -> c_int {
        // SAFETY: `wanted` is the one below, and the caller holds the page table's lock.
        unsafe {
            let (vma, frame) = *wanted.cast::<Wanted>();
            if bindings::pmuclock_pte_none(entry) {
                bindings::pmuclock_set_special_pte(vma, address, entry, frame);
            }
        }
        0
    }

    let mut wanted: Wanted = (vma, frame);
    let (size, data) = (kernel::page::PAGE_SIZE, (&raw mut wanted).cast());
    // SAFETY: By the caller's promise the address is in the area, and `wanted` outlives the call.
    match unsafe { bindings::apply_to_page_range((*vma).vm_mm, address, size, Some(set), data) } {
        0 => bindings::VM_FAULT_NOPAGE,
        _ => bindings::VM_FAULT_OOM,
    }
}
