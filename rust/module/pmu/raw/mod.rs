// SPDX-License-Identifier: GPL-2.0

//! Each CPU's counters. Each is a pinned perf event, which reads use without calling perf.

#![allow(unsafe_code)]

#[cfg_attr(CONFIG_ARM64, path = "arm64.rs")]
#[cfg_attr(CONFIG_X86_64, path = "x86_64.rs")]
mod arch;
pub(super) mod event;
pub(super) mod mediated;

use crate::pmuclock_core::clocks::{ClockId, Unit};
use crate::pmuclock_core::counter::{self, Counter, Further, Pace, Shortcut, NO_SHORTCUT};
use crate::pmuclock_core::counts::MAX_EVENTS;
use crate::pmuclock_core::order::{self, Rising};
use crate::pmuclock_core::user::CounterSlot;
use crate::sys::arch::{raise_local, replace_local, wait_for_earlier_code};
use crate::sys::cpu::{per_cpu, Area, CpuId, PerCpu, PreemptOff};
use crate::sys::cpu_slots::CpuSlots;
use crate::sys::vmalloc::Atomics;
use crate::sys::{bindings, time};
use core::marker::PhantomData;
use core::sync::atomic::{
    compiler_fence, AtomicBool, AtomicPtr, AtomicU64, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use core::{mem, ptr};
use kernel::prelude::*;

/// The event that a clock counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Cycles,
    Instructions,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Cycles, Self::Instructions];

    pub(crate) fn of(clock: ClockId) -> Option<Self> {
        match clock.unit() {
            Unit::Cycles => Some(Self::Cycles),
            Unit::Instructions => Some(Self::Instructions),
            Unit::Nanoseconds => None,
        }
    }

    #[inline(always)]
    fn variable(self) -> PerCpu<Cpu> {
        match self {
            Self::Cycles => CYCLES,
            Self::Instructions => INSTRUCTIONS,
        }
    }

    #[inline(always)]
    pub(crate) fn here(self, here: &PreemptOff) -> &Cpu {
        self.variable().here(here)
    }

    #[inline(always)]
    pub(crate) fn within(self, area: Area<'_>) -> &Cpu {
        self.variable().within(area)
    }

    #[inline(always)]
    pub(crate) fn on(self, cpu: CpuId) -> &'static Cpu {
        self.variable().on(cpu)
    }

    /// What programs need to read the counters themselves. `user_page` fills the slots.
    #[inline(always)]
    pub(crate) fn user_slots(self) -> &'static CpuSlots<CounterSlot> {
        static SLOTS: [CpuSlots<CounterSlot>; 2] = [const { CpuSlots::new() }; 2];
        &SLOTS[self as usize]
    }
}

/// One of the counters that each CPU can have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Which {
    Clock(Kind),
    /// One that a recording counts beside that clock.
    Further(Kind, u8),
}

impl Which {
    pub(super) const COUNT: usize = Kind::ALL.len() * (1 + MAX_EVENTS);

    pub(crate) const fn further(kind: Kind) -> [Self; MAX_EVENTS] {
        use Which::Further;
        [
            Further(kind, 0),
            Further(kind, 1),
            Further(kind, 2),
            Further(kind, 3),
        ]
    }

    /// The clocks come first, so they are stopped before any further counter is.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let further = Kind::ALL.into_iter().flat_map(Self::further);
        // The prelude of the `kernel` crate has a `chain` too.
        Iterator::chain(Kind::ALL.map(Self::Clock).into_iter(), further)
    }

    /// Its place in [`Self::all`].
    pub(super) fn position(self) -> usize {
        match self {
            Self::Clock(kind) => kind as usize,
            Self::Further(kind, n) => {
                Kind::ALL.len() + kind as usize * MAX_EVENTS + usize::from(n) % MAX_EVENTS
            }
        }
    }

    #[inline(always)]
    fn within(self, area: Area<'_>) -> &Words {
        let (Self::Clock(kind) | Self::Further(kind, _)) = self;
        kind.within(area).words_of(self)
    }

    fn on(self, cpu: CpuId) -> &'static Words {
        let (Self::Clock(kind) | Self::Further(kind, _)) = self;
        kind.on(cpu).words_of(self)
    }

    /// Whether it has ever counted on that CPU.
    pub(super) fn has_counted(self, cpu: CpuId) -> bool {
        self.on(cpu).latest.load(Relaxed) != 0
    }
}

// SAFETY: Its fields are atomics, and it is aligned to 128 bytes.
unsafe impl Atomics for CounterSlot {}

/// Stands in for a missing event, so that reads need not test for one. It is off the hardware and
/// has counted nothing, so they stand still, and no shortcut holds for it. Nothing writes to it.
static mut PARKED: bindings::perf_event = {
    // SAFETY: It is a C structure, for which zeroes are valid.
    let mut event: bindings::perf_event = unsafe { mem::zeroed() };
    event.hw.state = bindings::PERF_HES_UPTODATE as c_int;
    event.hw.__bindgen_anon_1.__bindgen_anon_1.idx = -1;
    event
};

/// A word that other CPUs write, kept out of the cache line that reads use.
#[repr(align(64))]
struct Apart(Rising);

/// What a read of one counter needs.
///
/// # Invariants
///
/// `event` is [`PARKED`], or a hardware event that perf has placed on a counter of this CPU, whose
/// counters [`arch::read_counter`] can read. An event is freed an RCU grace period after it leaves.
///
/// `index` is zero, or [`Words::stored`] of an index that perf has given out on this CPU.
#[repr(C)]
struct Words {
    latest: AtomicU64,
    event: AtomicPtr<bindings::perf_event>,
    /// The next five are the [`Shortcut`].
    count: AtomicU64,
    index: AtomicU64,
    base: AtomicU64,
    limit: AtomicU64,
    busy: AtomicU64,
    mask: AtomicU64,
    slope: AtomicU64,
    origin: AtomicU64,
    /// Whether programs read zero from the counter.
    hidden: AtomicBool,
}

impl Words {
    const fn new() -> Self {
        Self {
            latest: AtomicU64::new(0),
            event: AtomicPtr::new(ptr::null_mut()),
            count: AtomicU64::new(NO_SHORTCUT),
            index: AtomicU64::new(0),
            base: AtomicU64::new(0),
            limit: AtomicU64::new(0),
            busy: AtomicU64::new(0),
            mask: AtomicU64::new(0),
            slope: AtomicU64::new(0),
            origin: AtomicU64::new(0),
            hidden: AtomicBool::new(false),
        }
    }

    /// An index in a form that is never zero, and that this architecture can use at once.
    const fn stored(index: u32) -> u64 {
        index as u64 + if cfg!(CONFIG_X86_64) { 1 << 32 } else { 1 }
    }

    #[inline(always)]
    fn of_shortcut(&self, word: Shortcut) -> &AtomicU64 {
        match word {
            Shortcut::Count => &self.count,
            Shortcut::Base => &self.base,
            Shortcut::Limit => &self.limit,
            Shortcut::Busy => &self.busy,
        }
    }
}

/// One CPU's part of a clock.
#[repr(C)]
pub(crate) struct Cpu {
    words: Words,
    offset: Rising,
    /// The jiffy in which this CPU last published its stamp.
    pub(crate) published: AtomicUsize,
    floor: Apart,
    /// Each clock has a set of its own, so that a read finds all its words from one address.
    further: [Words; MAX_EVENTS],
}

impl Cpu {
    const fn new() -> Self {
        Self {
            words: Words::new(),
            offset: Rising::new(),
            published: AtomicUsize::new(0),
            floor: Apart(Rising::new()),
            further: [const { Words::new() }; MAX_EVENTS],
        }
    }

    #[inline(always)]
    fn words_of(&self, which: Which) -> &Words {
        match which {
            Which::Clock(_) => &self.words,
            Which::Further(_, n) => &self.further[usize::from(n) % MAX_EVENTS],
        }
    }

    /// The offset of a further counter's words.
    pub(crate) const fn further_at(n: usize) -> usize {
        mem::offset_of!(Self, further) + n * size_of::<Words>()
    }

    /// What [`counter::read_quickly`] does before [`counter::finish_quickly`].
    #[inline(always)]
    pub(crate) fn begin_quickly(&self) -> u64 {
        let count = self.words.count.load(Relaxed);
        wait_for_earlier_code();
        count
    }
}

per_cpu! {
    static CYCLES: Cpu = Cpu::new();
}
per_cpu! {
    static INSTRUCTIONS: Cpu = Cpu::new();
}

/// Gives [`Words`] its invariant. A load does this first.
pub(crate) fn init() {
    for cpu in CpuId::all() {
        for which in Which::all() {
            which.on(cpu).event.store(&raw mut PARKED, Relaxed);
        }
    }
}

impl order::Cpu for Cpu {
    #[inline(always)]
    fn latest(&self) -> u64 {
        self.words.latest.load(Relaxed)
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

/// One of this CPU's counters. If the compiler is to reach its words from the address of their [`Cpu`],
/// and so save a register, `AT` is their offset in that. Any value gives the same results.
///
/// # Invariants
///
/// `words` are the running CPU's, and `event` is as [`Words`] describes. Preemption being off keeps
/// it alive.
pub(crate) struct Local<'a, const AT: usize = 0> {
    which: Which,
    words: &'a Words,
    event: *const bindings::perf_event,
}

impl<'a, const AT: usize> Local<'a, AT> {
    #[inline(always)]
    pub(crate) fn within(area: Area<'a>, which: Which) -> Self {
        let words = which.within(area);
        Self {
            which,
            words,
            event: words.event.load(Relaxed),
        }
    }
}

impl<'a> Local<'a> {
    #[inline(always)]
    pub(crate) fn new(here: &'a PreemptOff, which: Which) -> Self {
        Self::within(Area::new(here), which)
    }

    /// A clock's counter, together with the rest of this CPU's part of the clock.
    #[inline(always)]
    pub(crate) fn with_cpu(area: Area<'a>, kind: Kind) -> (Self, &'a Cpu) {
        let cpu = kind.within(area);
        (Self::within(area, Which::Clock(kind)), cpu)
    }

    /// Whether the event keeps its counter, though perf may have paused it for the moment.
    #[inline(always)]
    pub(crate) fn has_counter(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { has_counter(self.event) }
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
        self.words.hidden.load(Relaxed)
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

/// Takes the right to read counters from the running task, where perf may have left it on. Gives
/// `false` if the next task could still inherit it.
#[inline(always)]
pub(crate) fn forbid_user(here: &PreemptOff) -> bool {
    let cycles = || Local::new(here, Which::Clock(Kind::Cycles));
    // SAFETY: A counter is in use, so by the invariant the counters are readable.
    cfg!(CONFIG_X86_64) || (cycles().has_counter() && unsafe { arch::forbid_user() })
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
impl<'a, const AT: usize> Counter for Local<'a, AT> {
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
        // Further events are read straight after their clock, which has waited already.
        if matches!(self.which, Which::Clock(_)) {
            wait_for_earlier_code();
        }
        // SAFETY: By the invariants of both.
        unsafe { arch::read_counter(index.0) }
    }

    #[inline(always)]
    fn mask(&self) -> u64 {
        arch::FIXED_MASK.unwrap_or_else(|| self.words.mask.load(Relaxed))
    }

    #[inline(always)]
    fn may_interrupt_perf(&self) -> bool {
        arch::may_interrupt_perf()
    }

    #[inline(always)]
    fn latest(&self) -> u64 {
        self.words.latest.load(Relaxed)
    }

    #[inline(always)]
    fn commit(&self, old: u64, new: u64) -> bool {
        replace_local(&self.words.latest, old, new)
    }

    #[inline(always)]
    fn raise(&self, now: u64) -> bool {
        raise_local(&self.words.latest, now)
    }

    #[inline(always)]
    fn shortcut(&self, word: Shortcut) -> u64 {
        let value = self.words.of_shortcut(word).load(Relaxed);
        compiler_fence(SeqCst);
        value
    }

    #[inline(always)]
    fn set_shortcut(&self, word: Shortcut, value: u64) {
        compiler_fence(SeqCst);
        self.words.of_shortcut(word).store(value, Relaxed);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    fn set_shortcut_index(&self, index: Index<'a>) {
        // An event that has just left its counter has the index -1 on arm64.
        let stored = i32::try_from(index.0).map_or(0, |_| Words::stored(index.0));
        // INVARIANT: By that of `Index`.
        self.words.index.store(stored, Relaxed);
        if let Which::Clock(kind) = self.which {
            // SAFETY: By the invariant.
            for words in &kind.here(&unsafe { PreemptOff::new() }).further {
                words.limit.store(0, Relaxed);
            }
        }
    }

    #[inline(always)]
    fn shortcut_sum(&self) -> Option<u64> {
        // SAFETY: By the invariant.
        let sum = unsafe { arch::shortcut_sum(self.words, self.which) };
        compiler_fence(SeqCst);
        sum
    }

    #[inline(always)]
    fn wait_for_earlier_code(&self) {
        wait_for_earlier_code();
    }

    #[inline(always)]
    fn shortcut_holds(&self, count: u64, now: u64) -> bool {
        // SAFETY: By the invariant.
        unsafe { arch::shortcut_holds(self.words, self.event, count, now) }
    }

    #[inline(always)]
    fn ticks(&self) -> u64 {
        time::ticks()
    }

    #[inline(always)]
    fn pace(&self) -> Pace {
        Pace {
            slope: self.words.slope.load(Relaxed),
            origin: self.words.origin.load(Relaxed),
        }
    }

    #[inline(always)]
    fn set_origin(&self, origin: u64) {
        self.words.origin.store(origin, Relaxed);
    }

    #[inline(always)]
    fn leapt(&self, to: u64) {
        // SAFETY: By the invariant.
        let here = unsafe { PreemptOff::new() };
        // Whatever reset one counter may have reset them all, and a further event has no pace by
        // which that would show. Their quick reads leave no trace, and may have got this far.
        for words in Kind::ALL.iter().flat_map(|kind| &kind.here(&here).further) {
            words.event.store(&raw mut PARKED, Relaxed);
            words.latest.fetch_add(counter::SMALL_ADVANCE, Relaxed);
        }
        self.words.event.store(&raw mut PARKED, Relaxed);
        let Which::Clock(kind) = self.which else {
            return;
        };
        // What programs have read is lost with the counter, so go to the most that it can have been.
        // That includes the leap itself, if it was too small for them to refuse.
        if let Some(reach) = kind
            .user_slots()
            .here(&here)
            .and_then(CounterSlot::withdraw)
        {
            let seen = if to < reach { to } else { 0 };
            let most = reach.min(self.pace().at(self.ticks())).max(seen);
            self.words.latest.fetch_max(most, Relaxed);
        }
    }
}

impl<const AT: usize> Further for Local<'_, AT> {
    #[inline(always)]
    fn glance(&self) -> Option<u64> {
        // SAFETY: By the invariant.
        unsafe { arch::glance::<AT>(self.words, self.event, self.which, self.count()) }
    }
}

/// # Safety
///
/// `event` must be valid.
#[inline(always)]
unsafe fn has_counter(event: *const bindings::perf_event) -> bool {
    // SAFETY: By the caller's promise.
    let state = unsafe { (&raw const (*event).state).read_volatile() };
    event != &raw const PARKED && state >= bindings::PERF_EVENT_STATE_INACTIVE
}

/// Whether any CPU is counting cycles at this moment. Any context will do.
pub(crate) fn any_counting() -> bool {
    PreemptOff::with(|_| {
        CpuId::all().any(|cpu| {
            // SAFETY: By the invariant of `Words`. No grace period ends while preemption is off.
            unsafe { has_counter(Kind::Cycles.on(cpu).words.event.load(Relaxed)) }
        })
    })
}
