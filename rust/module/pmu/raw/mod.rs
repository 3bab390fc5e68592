// SPDX-License-Identifier: GPL-2.0

//! Each CPU's cycle counter: a pinned perf event, which reads use without calling perf.

#![allow(unsafe_code)]

#[cfg_attr(CONFIG_ARM64, path = "arm64.rs")]
#[cfg_attr(CONFIG_X86_64, path = "x86_64.rs")]
mod arch;
pub(super) mod event;
pub(super) mod mediated;

use crate::pmuclock_core::counter::{self, Counter, Pace};
use crate::pmuclock_core::order::{self, Rising};
use crate::pmuclock_core::user::CounterSlot;
use crate::sys::arch::{advance_local, replace_local};
use crate::sys::cpu::{per_cpu, CpuId, PreemptOff};
use crate::sys::cpu_slots::CpuSlots;
use crate::sys::vmalloc::Atomics;
use crate::sys::{bindings, time};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::{mem, ptr};
use kernel::prelude::*;

/// What programs need to read the counters themselves. `user_page` fills the slots.
pub(crate) static USER_SLOTS: CpuSlots<CounterSlot> = CpuSlots::new();

// SAFETY: Its fields are atomics, and it is aligned to 128 bytes.
unsafe impl Atomics for CounterSlot {}

/// Stands in for a missing event, so that reads need not test for one. It is off the hardware and
/// has counted nothing, so they stand still. Nothing writes to it.
static mut PARKED: bindings::perf_event = {
    // SAFETY: It is a C structure, for which zeroes are valid.
    let mut event: bindings::perf_event = unsafe { mem::zeroed() };
    event.hw.state = bindings::PERF_HES_UPTODATE as c_int;
    event
};

/// A word that other CPUs write, kept out of the cache line that reads use.
#[repr(align(64))]
struct Apart(Rising);

/// What a read needs, in one cache line.
///
/// # Invariants
///
/// `event` is [`PARKED`], or a hardware event that perf has placed on a counter of this CPU, whose
/// counters [`arch::read_counter`] can read. An event is freed an RCU grace period after it leaves.
#[repr(C)]
pub(crate) struct Cpu {
    latest: AtomicU64,
    offset: Rising,
    event: AtomicPtr<bindings::perf_event>,
    mask: AtomicU64,
    slope: AtomicU64,
    origin: AtomicU64,
    /// The jiffy in which this CPU last published its stamp.
    pub(crate) published: AtomicUsize,
    /// Whether programs read zero from the counter.
    hidden: AtomicBool,
    floor: Apart,
}

per_cpu! {
    pub(crate) static CPUS: Cpu = Cpu {
        latest: AtomicU64::new(0),
        offset: Rising::new(),
        event: AtomicPtr::new(ptr::null_mut()),
        mask: AtomicU64::new(0),
        slope: AtomicU64::new(0),
        origin: AtomicU64::new(0),
        published: AtomicUsize::new(0),
        hidden: AtomicBool::new(false),
        floor: Apart(Rising::new()),
    };
}

/// Gives [`Cpu`] its invariant. A load does this first.
pub(crate) fn init() {
    for cpu in CpuId::all() {
        CPUS.on(cpu).event.store(&raw mut PARKED, Relaxed);
    }
}

impl order::Cpu for Cpu {
    #[inline(always)]
    fn latest(&self) -> u64 {
        self.latest.load(Relaxed)
    }

    #[inline(always)]
    fn offset(&self) -> &Rising {
        &self.offset
    }

    #[inline(always)]
    fn floor(&self) -> &Rising {
        &self.floor.0
    }
}

/// This CPU's counter.
///
/// # Invariants
///
/// `cpu` is the running CPU's, and `event` is a hardware event as [`Cpu`] describes, which
/// preemption being off keeps alive.
pub(crate) struct Local<'a> {
    cpu: &'a Cpu,
    event: *const bindings::perf_event,
}

impl<'a> Local<'a> {
    #[inline(always)]
    pub(crate) fn new(here: &'a PreemptOff) -> Self {
        let cpu = CPUS.here(here);
        Self {
            cpu,
            event: cpu.event.load(Relaxed),
        }
    }

    #[inline(always)]
    pub(crate) fn cpu(&self) -> &'a Cpu {
        self.cpu
    }

    /// Whether the `perf_event` at this address is the one that reads use.
    #[inline(always)]
    pub(crate) fn is_event(&self, address: usize) -> bool {
        self.event.addr() == address
    }

    pub(crate) fn is_counting(&self) -> bool {
        self.index().is_some()
    }

    /// Whether the hardware hides the counter from programs, even those that may read others.
    pub(crate) fn is_hidden(&self) -> bool {
        self.cpu.hidden.load(Relaxed)
    }

    /// Whether the running task may read the counter that is in use.
    pub(crate) fn user_may_read(&self) -> bool {
        // SAFETY: A counter is in use, so by the invariant the counters are readable.
        self.is_counting() && unsafe { arch::user_may_read_counters() }
    }
}

/// Whether the running task may read counters, on an architecture where it cannot find that out for
/// itself.
pub(crate) fn user_is_allowed(_: &PreemptOff) -> bool {
    // SAFETY: On x86-64 it has no preconditions.
    cfg!(CONFIG_X86_64) && unsafe { arch::user_may_read_counters() }
}

/// A hardware counter of the running CPU. Reading any other would fault.
///
/// # Invariants
///
/// Perf has given this index to an event of a [`Local`] on this CPU.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Index<'a>(u32, PhantomData<&'a PreemptOff>);

/// Perf changes these words from interrupts on this CPU, so reads of them are volatile: the
/// compiler keeps them in order, and the CPU always sees its own accesses in order.
impl<'a> Counter for Local<'a> {
    type Index = Index<'a>;

    #[inline(always)]
    fn count(&self) -> u64 {
        // SAFETY: By the invariant. A `local64_t` is one aligned word.
        unsafe {
            (&raw const (*self.event).count)
                .cast::<u64>()
                .read_volatile()
        }
    }

    #[inline(always)]
    fn prev(&self) -> u64 {
        // SAFETY: By the invariant. A `local64_t` is one aligned word.
        unsafe {
            (&raw const (*self.event).hw.prev_count)
                .cast::<u64>()
                .read_volatile()
        }
    }

    #[inline(always)]
    fn index(&self) -> Option<Index<'a>> {
        // SAFETY: By the invariant.
        unsafe {
            let hw = &raw const (*self.event).hw;
            let state = (&raw const (*hw).state).read_volatile() as u32;
            (state & bindings::PERF_HES_UPTODATE == 0)
                .then(|| Index(arch::counter_index(hw).read_volatile() as u32, PhantomData))
        }
    }

    #[inline(always)]
    fn number(&self, index: Index<'a>) -> u32 {
        arch::hardware_number(index.0)
    }

    #[inline(always)]
    fn hardware(&self, index: Index<'a>) -> Option<u64> {
        // SAFETY: By the invariants of both.
        unsafe { arch::read_counter(index.0) }
    }

    #[inline(always)]
    fn hardware_quickly(&self, index: Index<'a>) -> Option<u64> {
        // SAFETY: By the invariants of both.
        unsafe { arch::read_usual_counter(index.0) }
    }

    #[inline(always)]
    fn mask(&self) -> u64 {
        arch::FIXED_MASK.unwrap_or_else(|| self.cpu.mask.load(Relaxed))
    }

    #[inline(always)]
    fn may_interrupt_perf(&self) -> bool {
        arch::may_interrupt_perf()
    }

    #[inline(always)]
    fn latest(&self) -> u64 {
        self.cpu.latest.load(Relaxed)
    }

    #[inline(always)]
    fn commit(&self, old: u64, new: u64) -> bool {
        replace_local(&self.cpu.latest, old, new)
    }

    #[inline(always)]
    fn advance(&self, now: u64) -> bool {
        advance_local::<{ counter::SMALL_ADVANCE.ilog2() }>(&self.cpu.latest, now)
    }

    #[inline(always)]
    fn ticks(&self) -> u64 {
        time::ticks()
    }

    #[inline(always)]
    fn pace(&self) -> Pace {
        Pace {
            slope: self.cpu.slope.load(Relaxed),
            origin: self.cpu.origin.load(Relaxed),
        }
    }

    #[inline(always)]
    fn set_origin(&self, origin: u64) {
        self.cpu.origin.store(origin, Relaxed);
    }

    #[inline(always)]
    fn leapt(&self) {
        self.cpu.event.store(&raw mut PARKED, Relaxed);
        // SAFETY: By the invariant.
        let here = unsafe { PreemptOff::new() };
        // What programs have read is lost with the counter, so go to the most that it can have been.
        if let Some(reach) = USER_SLOTS.here(&here).and_then(CounterSlot::withdraw) {
            let most = reach.min(self.pace().at(self.ticks()));
            self.cpu.latest.fetch_max(most, Relaxed);
        }
    }
}

/// Whether any CPU's reads are using a counter at this moment. Any context will do.
pub(crate) fn any_counting() -> bool {
    PreemptOff::with(|_| {
        CpuId::all()
            .map(|cpu| CPUS.on(cpu).event.load(Relaxed))
            .any(|event| {
                // SAFETY: By `Cpu`'s invariant, since no grace period ends while preemption is off.
                let state = unsafe { (&raw const (*event).state).read_volatile() };
                event != &raw mut PARKED && state >= bindings::PERF_EVENT_STATE_INACTIVE
            })
    })
}
