// SPDX-License-Identifier: GPL-2.0

//! A guest's view of its host's page, and each CPU's shortcut to its own slot in it.

#![allow(unsafe_code)]

pub(super) mod ivshmem;
pub(super) mod mapping;

use crate::pmuclock_core::line::Line;
use crate::pmuclock_core::page::{self, Block, Words};
use crate::pmuclock_core::user::LineSlot;
use crate::sys::arch;
use crate::sys::cpu::{per_cpu, CpuId, PreemptOff};
use crate::sys::cpu_slots::CpuSlots;
use crate::sys::rcu::{self, RcuCell};
use crate::sys::vmalloc::Atomics;
use core::ptr;
use core::sync::atomic::{
    compiler_fence, fence, AtomicPtr, AtomicU64,
    Ordering::{self, Relaxed, SeqCst},
};
use ivshmem::Device;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The header or a slot of the host's page. It is mapped read-only, so a store would fault.
#[repr(transparent)]
pub(crate) struct ReadOnly(Block);

impl Words for ReadOnly {
    #[inline(always)]
    fn load(&self, word: usize, ordering: Ordering) -> u64 {
        // Rust allows only relaxed loads from memory that cannot be written.
        let value = self.0.load(word, Relaxed);
        if ordering != Relaxed {
            fence(ordering);
        }
        value
    }
}

/// What programs need to read the clock themselves.
pub(crate) static USER_SLOTS: CpuSlots<LineSlot> = CpuSlots::new();

// SAFETY: Its fields are atomics, and it is aligned to 128 bytes.
unsafe impl Atomics for LineSlot {}

/// A device, and how many slots its header was seen to have.
struct Published(Arc<Device>, usize);

static PUBLISHED: RcuCell<Published> = RcuCell::new();
static UNUSABLE: ReadOnly = ReadOnly(page::unusable_slot());

/// What a read needs, in one cache line.
///
/// # Invariants
///
/// `slot` is [`UNUSABLE`], or in a mapping that lasts a grace period longer than the pointer.
#[repr(C, align(64))]
pub(crate) struct Reader {
    latest: AtomicU64,
    slot: AtomicPtr<ReadOnly>,
    sequence: AtomicU64,
}

per_cpu! {
    pub(crate) static READERS: Reader = Reader {
        latest: AtomicU64::new(0),
        slot: AtomicPtr::new(ptr::null_mut()),
        sequence: AtomicU64::new(0),
    };
}

/// Gives [`Reader`] its invariant. A load does this first.
pub(crate) fn init() {
    for cpu in CpuId::all() {
        let unusable = ptr::from_ref(&UNUSABLE).cast_mut();
        READERS.on(cpu).slot.store(unusable, Relaxed);
    }
}

impl Reader {
    /// The greatest stamp that this CPU has taken.
    #[inline(always)]
    pub(crate) fn latest(&self) -> u64 {
        self.latest.load(Relaxed)
    }

    /// On its own CPU, replaces the latest stamp unless that is no longer `old`.
    #[inline(always)]
    pub(crate) fn commit(&self, old: u64, new: u64) -> bool {
        arch::replace_local(&self.latest, old, new)
    }

    /// On its own CPU, makes `now` the latest stamp if it is at most about a second later. Any
    /// other is a reason to check the slot again.
    #[inline(always)]
    pub(crate) fn advance(&self, now: u64) -> bool {
        arch::advance_local::<30>(&self.latest, now)
    }

    /// Nothing may be reading the clock.
    pub(crate) fn forget_stamps(&self) {
        self.latest.store(0, Relaxed);
    }

    /// On its own CPU, the time by the trusted slot, if that is as it was when it was trusted.
    #[inline(always)]
    pub(crate) fn read_trusted(&self, _: &PreemptOff) -> Option<u64> {
        let sequence = self.sequence.load(Relaxed);
        // SAFETY: By the invariant, since no grace period ends while preemption is off.
        let slot = unsafe { &*self.slot.load(Relaxed) };
        compiler_fence(SeqCst);
        page::read_own_slot(slot, sequence, arch::ordered_ticks)
    }

    /// Trusts one of the published [`slots`] for as long as its sequence count is `sequence`.
    #[inline(always)]
    pub(crate) fn trust(&self, here: &PreemptOff, index: usize, sequence: u64) {
        if let Some(slot) = slots(here).get(index) {
            self.sequence.store(sequence, Relaxed);
            // INVARIANT: `Publication::drop` waits for this store, undoes it, and waits again.
            self.slot.store(ptr::from_ref(slot).cast_mut(), SeqCst);
        }
    }
}

/// Gives programs on this CPU the line of one of the published [`slots`], if the CPU trusts that
/// slot at this sequence count. Only a task may call it.
pub(crate) fn share_line(here: &PreemptOff, index: usize, sequence: u64, line: &Line) -> bool {
    let (Some(slot), Some(user)) = (slots(here).get(index), USER_SLOTS.here(here)) else {
        return false;
    };
    let offset = (1 + index) * size_of::<Block>() + page::SEQUENCE * size_of::<u64>();
    user.write(sequence, offset, line);
    // Either this sees that `distrust` has begun, or `distrust` invalidates the copy.
    let reader = READERS.here(here);
    let trusted =
        ptr::eq(reader.slot.load(SeqCst), slot) && reader.sequence.load(Relaxed) == sequence;
    if !trusted {
        user.invalidate();
    }
    trusted
}

/// Has a CPU check its slot again, before the kernel or a program reads by it.
#[inline(always)]
pub(crate) fn distrust(cpu: CpuId, here: &PreemptOff) {
    let unusable = ptr::from_ref(&UNUSABLE).cast_mut();
    READERS.on(cpu).slot.store(unusable, SeqCst);
    if let Some(user) = USER_SLOTS.on(cpu, here) {
        user.invalidate();
    }
}

/// The published slots, if any.
#[inline(always)]
pub(crate) fn slots(here: &PreemptOff) -> &[ReadOnly] {
    let slots = PUBLISHED
        .get(here)
        .and_then(|page| page.0.blocks().get(1..)?.get(..page.1));
    slots.unwrap_or_default()
}

/// Lets clock reads use a device's first `count` slots, and programs see it, until it is dropped.
pub(crate) struct Publication(Arc<Device>, usize);

impl Publication {
    /// There may be one at a time.
    pub(crate) fn new(device: &Arc<Device>, count: usize) -> Result<Self> {
        if !PUBLISHED.is_empty() {
            return Err(EBUSY);
        }
        let published = KBox::new(Published(device.clone(), count), GFP_KERNEL)?;
        // SAFETY: The value holds the device until its `drop` has shown something else.
        unsafe { mapping::show(device.frames()) };
        PUBLISHED.set(Some(published));
        Ok(Self(device.clone(), count))
    }

    pub(crate) fn slots(&self) -> &[ReadOnly] {
        self.0.blocks().get(1..=self.1).unwrap_or_default()
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        let _old = PUBLISHED.set(None);
        rcu::synchronize_idle();
        PreemptOff::with(|here| CpuId::all().for_each(|cpu| distrust(cpu, here)));
        // SAFETY: There are no frames.
        unsafe { mapping::show(0..0) };
        rcu::synchronize();
        rcu::synchronize_idle();
    }
}
