// SPDX-License-Identifier: GPL-2.0

//! The window: programs' read-only view of a device that may be unplugged at any time.
//!
//! Pages are filled in as they are touched, and taken out again whenever the device changes. Where
//! there is no device the window shows zeroes, so a read of it never raises a signal.

use super::bindings;
use super::global::{Global, Lock};
use crate::pmuclock_core::{page::MAX_BYTES, user::WINDOW};
use core::ops::Range;
use kernel::page::PAGE_SHIFT;
use kernel::prelude::*;

/// # Invariants
///
/// `frames` are a device's memory, and no window has a page of any other. `files` holds the address
/// space of each [`Viewer`].
struct Window {
    frames: Range<usize>,
    files: KVec<*mut bindings::address_space>,
}

// SAFETY: An address space has its own locks.
unsafe impl Send for Window {}

static STATE: Global<Window> = Global::new(
    Lock::Window,
    Window {
        frames: 0..0,
        files: KVec::new(),
    },
);

/// Has every window show these page frames, and no others.
///
/// # Safety
///
/// Until the next call, they must be a device's memory that any [`Viewer`] may read.
pub(super) unsafe fn show(frames: Range<usize>) {
    let mut window = STATE.lock();
    window.frames = frames;
    for &file in window.files.iter() {
        // SAFETY: A viewer's file is open, and holds its address space.
        unsafe { bindings::unmap_mapping_range(file, WINDOW as i64, MAX_BYTES as i64, 1) };
    }
}

/// An open file whose bytes from [`WINDOW`] on are the window.
pub(super) struct Viewer(*mut bindings::address_space);

impl Viewer {
    /// # Safety
    ///
    /// `file` must not be freed before the value is dropped. The value must outlast the file's
    /// mappings, and the module must too.
    pub(super) unsafe fn new(file: *mut bindings::file) -> Result<Self> {
        // SAFETY: By the caller's promise.
        let space = unsafe { (*file).f_mapping };
        STATE.lock().files.push(space, GFP_KERNEL)?;
        Ok(Self(space))
    }

    /// # Safety
    ///
    /// `vma` must be a new area of the viewer's file that starts at [`WINDOW`], and that can never
    /// be written.
    pub(super) unsafe fn map(&self, vma: *mut bindings::vm_area_struct) -> Result {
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

impl Drop for Viewer {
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

/// Only the kernel calls this, for an area that [`Viewer::map`] has set up.
unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
    // SAFETY: The fault is ours for the length of the call.
    let place = unsafe { &(*fault).__bindgen_anon_1 };
    let index = place.pgoff.wrapping_sub(WINDOW >> PAGE_SHIFT);
    let window = STATE.lock();
    // SAFETY: The area is read-only and of bare frames. The lock holds off `show` until the page is
    // there for it to take out.
    unsafe {
        match window.frames.clone().nth(index) {
            Some(frame) => insert_cached(place.vma, place.address, frame),
            None => {
                bindings::vmf_insert_pfn(place.vma, place.address, bindings::pmuclock_zero_pfn())
            }
        }
    }
}

#[cfg(not(CONFIG_X86_64))]
use bindings::vmf_insert_pfn as insert_cached;

/// `vmf_insert_pfn` would make PCI memory uncached, as `memremap` does; see [`super::ivshmem`].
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
