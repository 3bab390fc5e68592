// SPDX-License-Identifier: GPL-2.0

//! A guest's view of its host's page, and each CPU's shortcut to its own slot in it.

#![allow(unsafe_code)]

pub(super) mod ivshmem;
pub(super) mod mapping;

use crate::pmuclock_core::line::{Expanded, Line};
use crate::pmuclock_core::page::{self, Block, Words};
use crate::pmuclock_core::user::LineSlot;
use crate::sys::arch;
use crate::sys::cpu::{per_cpu, CpuId, PreemptOff};
use crate::sys::cpu_slots::CpuSlots;
use crate::sys::rcu::{self, RcuCell};
use crate::sys::vmalloc::Atomics;
use core::ptr;
use core::sync::atomic::{
    compiler_fence, fence, AtomicBool, AtomicPtr, AtomicU64,
    Ordering::{self, Acquire, Relaxed, SeqCst},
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
        // Rust allows only relaxed loads from read-only memory, so a fence gives the ordering.
        let value = self.0.load(word, Relaxed);
        if ordering != Relaxed {
            fence(Acquire);
        }
        value
    }
}

/// What programs need to read the clock themselves.
pub(crate) static USER_SLOTS: CpuSlots<LineSlot> = CpuSlots::new();

// SAFETY: Its fields are atomics, and it is aligned to 128 bytes.
unsafe impl Atomics for LineSlot {}

/// A device, and how many slots its header was seen to have.
#[derive(Clone)]
struct Published(Arc<Device>, usize);

impl Published {
    #[inline(always)]
    fn slots(&self) -> &[ReadOnly] {
        self.0.blocks().get(1..=self.1).unwrap_or_default()
    }
}

static PUBLISHED: RcuCell<Published> = RcuCell::new();
static UNUSABLE: ReadOnly = ReadOnly(page::unusable_slot());

/// What a read needs, in one cache line.
///
/// # Invariants
///
/// `slot` is [`UNUSABLE`], or points into a mapping that stays for a grace period after it changes.
#[repr(C, align(64))]
pub(crate) struct Reader {
    latest: AtomicU64,
    slot: AtomicPtr<ReadOnly>,
    sequence: AtomicU64,
    /// The slot's line at that count, as the slope and the two halves of the intercept.
    line: [AtomicU64; 3],
    /// Whether a read is writing the fields above, in which case one that interrupts it does not.
    busy: AtomicBool,
}

per_cpu! {
    pub(crate) static READERS: Reader = Reader {
        latest: AtomicU64::new(0),
        slot: AtomicPtr::new(ptr::null_mut()),
        sequence: AtomicU64::new(0),
        line: [const { AtomicU64::new(0) }; 3],
        busy: AtomicBool::new(false),
    };
}

/// Points every [`Reader`] at [`UNUSABLE`]. A load must do this before anything reads the clock.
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

    /// Replaces the latest stamp if that is still `old`. Only this reader's CPU may call it.
    #[inline(always)]
    pub(crate) fn commit(&self, old: u64, new: u64) -> bool {
        arch::replace_local(&self.latest, old, new)
    }

    /// Makes `now` the latest stamp, unless that is later. Only this reader's CPU may call it.
    #[inline(always)]
    pub(crate) fn raise(&self, now: u64) -> bool {
        arch::raise_local(&self.latest, now)
    }

    /// Nothing may be reading the clock.
    pub(crate) fn forget_stamps(&self) {
        self.latest.store(0, Relaxed);
    }

    /// The time by this CPU's trusted slot, unless the host has rewritten that since it was
    /// checked.
    #[inline(always)]
    pub(crate) fn read_trusted(&self, _: &PreemptOff) -> Option<u64> {
        // If an interrupt trusts another line meanwhile, the slot has another count than this.
        let sequence = self.sequence.load(Relaxed);
        // SAFETY: By the invariant, since no grace period ends while preemption is off.
        let slot = unsafe { &*self.slot.load(Relaxed) };
        compiler_fence(SeqCst);
        let now = self.time();
        page::is_unchanged(slot, sequence).then_some(now)
    }

    /// The time by `line`, no sooner than the instructions before it.
    #[cfg(not(CONFIG_X86_64))]
    #[inline(always)]
    fn time(&self) -> u64 {
        let counter = arch::ordered_ticks();
        let [slope, low, high] = self.line.each_ref().map(|word| word.load(Relaxed));
        let intercept = (u128::from(high) << 64) | u128::from(low);
        Expanded { slope, intercept }.at(counter)
    }

    /// The same as [`Expanded::at`], for which the compiler would spend an instruction on each load.
    #[cfg(CONFIG_X86_64)]
    #[inline(always)]
    fn time(&self) -> u64 {
        let ns;
        // SAFETY: Every x86-64 CPU has these instructions, and the accesses are aligned loads of atomics.
        unsafe {
            core::arch::asm!("lfence", "rdtsc", "shl rdx, 32", "or rax, rdx",
                "mul qword ptr [{this} + {line}]", "add rax, [{this} + {line} + 8]",
                "adc rdx, [{this} + {line} + 16]", "shld rdx, rax, 64 - {shift}",
                this = in(reg) self, line = const core::mem::offset_of!(Self, line),
                shift = const crate::pmuclock_core::line::SHIFT,
                out("rdx") ns, out("rax") _, options(nostack))
        };
        ns
    }

    /// Trusts `line` for as long as the sequence count of one of the published [`slots`] is `sequence`.
    /// Only this reader's CPU may call it.
    #[inline(always)]
    pub(crate) fn trust(&self, here: &PreemptOff, index: usize, sequence: u64, line: Expanded) {
        let Some(slot) = slots(here).get(index).filter(|_| !self.busy.load(Relaxed)) else {
            return;
        };
        self.busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        self.slot
            .store(ptr::from_ref(&UNUSABLE).cast_mut(), Relaxed);
        compiler_fence(SeqCst);
        let words = [
            line.slope,
            line.intercept as u64,
            (line.intercept >> 64) as u64,
        ];
        for (word, value) in self.line.iter().zip(words) {
            word.store(value, Relaxed);
        }
        self.sequence.store(sequence, Relaxed);
        // INVARIANT: `Publication::drop` waits for this store, undoes it, and waits again.
        self.slot.store(ptr::from_ref(slot).cast_mut(), SeqCst);
        self.busy.store(false, Relaxed);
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
    // If `distrust` runs meanwhile, either this load sees it, or it invalidates the copy above.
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
    PUBLISHED.get(here).map_or(&[], Published::slots)
}

/// Lets clock reads use a device's first `count` slots, and programs see it, until it is dropped.
pub(crate) struct Publication(Published);

impl Publication {
    /// There may be one at a time.
    pub(crate) fn new(device: &Arc<Device>, count: usize) -> Result<Self> {
        let published = Published(device.clone(), count);
        let shared = KBox::new(published.clone(), GFP_KERNEL)?;
        PUBLISHED.fill(shared).map_err(|_| EBUSY)?;
        // SAFETY: The value holds the device until its `drop` has shown something else.
        unsafe { mapping::show(device.frames()) };
        Ok(Self(published))
    }

    pub(crate) fn slots(&self) -> &[ReadOnly] {
        self.0.slots()
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        let _old = PUBLISHED.take();
        rcu::synchronize_idle();
        PreemptOff::with(|here| CpuId::all().for_each(|cpu| distrust(cpu, here)));
        // SAFETY: There are no frames.
        unsafe { mapping::show(0..0) };
        rcu::synchronize();
        rcu::synchronize_idle();
    }
}
