// SPDX-License-Identifier: GPL-2.0

//! A PCI driver for those ivshmem devices whose memory begins with the page's magic word.
//!
//! It uses the C interface, because the `kernel` crate's cannot map memory cached and changes from
//! one release to the next. The module has no device table, so it is never loaded for a device.

use super::ReadOnly;
use crate::pmuclock_core::page::{self, Refusal};
use crate::sys::bindings;
use crate::sys::cpu::PreemptOff;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;
use kernel::error::{from_result, to_result};
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::prelude::*;
use kernel::types::Opaque;

const MEMORY_BAR: c_int = 2;
const NAME: *const c_char = c"pmuclock".as_ptr().cast();

/// Whether this is a confidential guest, whose host does not know what its counter reads.
pub(crate) fn is_confidential_guest() -> bool {
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_is_confidential_guest() }
}

/// # Invariants
///
/// We hold a reference to the device, have enabled it, and have reserved its memory if `reserved`.
struct Claim {
    raw: *mut bindings::pci_dev,
    reserved: bool,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe {
            if self.reserved {
                bindings::pci_release_region(self.raw, MEMORY_BAR);
            }
            bindings::pci_disable_device(self.raw);
            bindings::pci_dev_put(self.raw);
        }
    }
}

/// A device, and the start of its memory.
///
/// # Invariants
///
/// `memory` maps `bytes` of the device's memory, at the physical address `start`, and is from
/// `memremap`.
pub(crate) struct Device {
    memory: NonNull<c_void>,
    start: usize,
    bytes: usize,
    claim: Claim,
}

// SAFETY: Any thread may unmap and release it.
unsafe impl Send for Device {}
// SAFETY: The memory is only read, and the PCI core locks configuration space.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` must be being probed.
    unsafe fn new(raw: *mut bindings::pci_dev) -> Result<Self> {
        // SAFETY: By the caller's promise.
        let resource = unsafe { &(*raw).resource[MEMORY_BAR as usize] };
        let start = resource.start as usize;
        let length = resource.end.wrapping_sub(resource.start);
        let bytes = (length as usize).saturating_add(1).min(page::MAX_BYTES);
        if resource.flags & bindings::IORESOURCE_MEM as usize == 0
            || (start | bytes) % PAGE_SIZE != 0
        {
            return Err(ENODEV);
        }
        // SAFETY: By the caller's promise. `Claim` undoes each step.
        let claim = unsafe {
            to_result(bindings::pci_enable_device_mem(raw))?;
            Claim {
                raw: bindings::pci_dev_get(raw),
                reserved: false,
            }
        };

        let cached = bindings::MEMREMAP_WB as usize;
        // SAFETY: It is the memory of the device, which has no other driver.
        let memory = unsafe { bindings::memremap(start as u64, bytes, cached) };
        let mut device = Self {
            memory: NonNull::new(memory).ok_or(ENOMEM)?,
            start,
            bytes,
            claim,
        };
        #[cfg(CONFIG_X86_64)]
        device.make_cached()?;
        // Reserving memory revokes user space's mappings of it, so only our own page is reserved.
        if page::slots(device.blocks()).err() == Some(Refusal::Magic) {
            return Err(ENODEV);
        }
        // SAFETY: By the caller's promise. `Claim` undoes it.
        to_result(unsafe { bindings::pci_request_region(raw, MEMORY_BAR, NAME) })?;
        device.claim.reserved = true;
        Ok(device)
    }

    /// `memremap` silently gives an uncached mapping where the MTRRs say so, as they do of PCI memory,
    /// and no function that every kernel exports gives another. KVM ignores a guest's MTRRs, so
    /// cached entries do what they say. Nothing has read through these yet, so no TLB needs a flush.
    #[cfg(CONFIG_X86_64)]
    fn make_cached(&self) -> Result {
        for offset in (0..self.bytes).step_by(PAGE_SIZE) {
            let (address, mut level) = (self.memory.addr().get() + offset, 0);
            // SAFETY: It only walks the kernel's page tables.
            let entry = unsafe { bindings::lookup_address(address, &mut level) };
            if entry.is_null() || level != bindings::PG_LEVEL_4K as c_uint {
                return Err(EINVAL);
            }
            // SAFETY: By the invariant the entry maps one page, which is ours.
            unsafe { bindings::pmuclock_set_pte_cached(entry) };
        }
        Ok(())
    }

    pub(crate) fn blocks(&self) -> &[ReadOnly] {
        let count = self.bytes / size_of::<ReadOnly>();
        // SAFETY: By the invariant; it is page-aligned, and any bits are valid.
        unsafe { slice::from_raw_parts(self.memory.as_ptr().cast(), count) }
    }

    /// The page frames of [`Self::blocks`].
    pub(super) fn frames(&self) -> Range<usize> {
        self.start >> PAGE_SHIFT..(self.start + self.bytes) >> PAGE_SHIFT
    }

    /// Makes this vCPU leave for the VMM and come back, which has the host write its slot.
    pub(crate) fn leave_guest(&self, _: &PreemptOff) {
        let mut vendor = 0;
        // SAFETY: We hold the device. Configuration space has a raw lock, so any context will do.
        unsafe { bindings::pci_read_config_word(self.claim.raw, 0, &mut vendor) };
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::memunmap(self.memory.as_ptr()) };
    }
}

/// What the driver reports. Both functions may sleep.
pub(crate) trait Ivshmem {
    /// An error leaves the device as it was, for another driver.
    fn plugged(device: Device) -> Result;
    /// The device that `plugged` accepted is about to go, and must be dropped now.
    fn unplugging();
}

static IDS: [bindings::pci_device_id; 2] = {
    // SAFETY: It is a C structure, whose zeroes end the table.
    let mut ids: [bindings::pci_device_id; 2] = unsafe { core::mem::zeroed() };
    (ids[0].vendor, ids[0].device) = (0x1af4, 0x1110);
    (ids[0].subvendor, ids[0].subdevice) = (u32::MAX, u32::MAX);
    ids
};

/// # Invariants
///
/// The driver is registered.
pub(crate) struct Driver(KBox<Opaque<bindings::pci_driver>>);

// SAFETY: Any thread may unregister it.
unsafe impl Send for Driver {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Driver {}

impl Driver {
    pub(crate) fn new<I: Ivshmem>() -> Result<Self> {
        unsafe extern "C" fn probe<I: Ivshmem>(
            raw: *mut bindings::pci_dev,
            _: *const bindings::pci_device_id,
        ) -> c_int {
            // SAFETY: The PCI core is probing it.
            from_result(|| I::plugged(unsafe { Device::new(raw) }?).map(|()| 0))
        }
        extern "C" fn remove<I: Ivshmem>(_: *mut bindings::pci_dev) {
            I::unplugging();
        }

        let driver = bindings::pci_driver {
            name: NAME,
            id_table: IDS.as_ptr(),
            probe: Some(probe::<I>),
            remove: Some(remove::<I>),
            ..Default::default()
        };
        let driver = KBox::new(Opaque::new(driver), GFP_KERNEL)?;
        // SAFETY: The driver stays where it is until `drop` has unregistered it.
        to_result(unsafe {
            bindings::__pci_register_driver(driver.get(), bindings::pmuclock_this_module(), NAME)
        })?;
        Ok(Self(driver))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::pci_unregister_driver(self.0.get()) };
    }
}
