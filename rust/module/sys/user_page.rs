// SPDX-License-Identifier: GPL-2.0

//! The memory of the user pages: one for the cycle clocks, and one for `kvm_host`.

use super::bindings;
use super::cpu::{CpuId, Pinned};
use super::rcu::RcuCell;
use crate::pmuclock_core::user::{Header, Slot, Voucher, SLOT_BYTES};
use core::marker::PhantomData;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::sync::Arc;

/// # Invariants
///
/// The pointer is from `vmalloc_user`, to a header and a slot for each of `nr_cpu_ids`.
pub(crate) struct Memory(NonNull<Header>);

// SAFETY: Any thread may free it.
unsafe impl Send for Memory {}
// SAFETY: The header never changes, and slots are atomics.
unsafe impl Sync for Memory {}

impl Memory {
    fn new() -> Result<Self> {
        let slots = kernel::cpu::nr_cpu_ids();
        // SAFETY: It has no preconditions.
        let memory = unsafe { bindings::pmuclock_vmalloc_user((slots as usize + 1) * SLOT_BYTES) };
        let header = NonNull::new(memory).ok_or(ENOMEM)?.cast::<Header>();
        let fields = Header::new(slots);
        // SAFETY: It is ours, zeroed and page-aligned. Programs see the padding, so that is left.
        unsafe {
            let header = &mut *header.as_ptr();
            (header.magic, header.version) = (fields.magic, fields.version);
            (header.slots, header.slot_bytes) = (fields.slots, fields.slot_bytes);
        }
        Ok(Self(header))
    }

    pub(super) fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr().cast()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: By the invariant. A mapping holds its own references to the pages.
        unsafe { bindings::vfree(self.as_ptr()) };
    }
}

/// The place of a [`Page`] whose slots are `S`.
///
/// # Invariants
///
/// `S` is [`SLOT_BYTES`] of atomics.
pub(crate) struct Table<S>(RcuCell<Arc<Memory>>, PhantomData<S>);

pub(crate) static SLOTS: Table<Slot> = Table(RcuCell::new(), PhantomData);
pub(crate) static VOUCHERS: Table<Voucher> = Table(RcuCell::new(), PhantomData);

impl<S> Table<S> {
    /// A CPU's slot, while there is a page.
    #[inline(always)]
    pub(super) fn on<'a>(&'a self, cpu: CpuId, here: &'a Pinned) -> Option<&'a S> {
        let first = self.0.get(here)?.0.cast::<S>();
        // SAFETY: By the invariants of `Table`, `Memory` and `CpuId`. Any bits are a valid slot.
        Some(unsafe { first.add(1 + cpu.number() as usize).as_ref() })
    }

    /// This CPU's.
    #[inline(always)]
    pub(crate) fn here<'a>(&'a self, here: &'a Pinned) -> Option<&'a S> {
        self.on(here.cpu(), here)
    }

    pub(crate) fn exists(&self) -> bool {
        !self.0.is_empty()
    }

    /// Makes the page, whose slots are all unusable at first. There may be one at a time.
    pub(crate) fn publish(&'static self) -> Result<Page> {
        if self.exists() {
            return Err(EBUSY);
        }
        let memory = Arc::new(Memory::new()?, GFP_KERNEL)?;
        self.0.set(Some(KBox::new(memory.clone(), GFP_KERNEL)?));
        Ok(Page(memory, &self.0))
    }
}

/// Lets its [`Table`] give slots, until it is dropped.
pub(crate) struct Page(Arc<Memory>, &'static RcuCell<Arc<Memory>>);

impl Page {
    pub(crate) fn memory(&self) -> Arc<Memory> {
        self.0.clone()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let _old = self.1.set(None);
        super::rcu::synchronize_idle();
    }
}
