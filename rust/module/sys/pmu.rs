// SPDX-License-Identifier: GPL-2.0

//! Each CPU's cycle counter: a pinned perf event, read behind perf's back.

use super::cpu::{per_cpu, CpuId, Pinned};
use super::{arch, bindings, user_page};
use crate::pmuclock_core::counter::{self, Counter, Pace};
use crate::pmuclock_core::order::{self, Rising};
use crate::pmuclock_core::user::Slot;
use core::mem;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};
use kernel::error::from_err_ptr;
use kernel::prelude::*;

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

/// Gives [`Cpu`] its invariant.
pub(super) fn init() {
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
    pub(crate) fn new(here: &'a Pinned) -> Self {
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
    pub(super) fn is_event(&self, address: usize) -> bool {
        self.event.addr() == address
    }

    pub(crate) fn is_counting(&self) -> bool {
        self.index().is_some()
    }

    /// Whether the hardware hides the counter from programs, even those that may read others.
    pub(crate) fn is_hidden(&self) -> bool {
        self.cpu.hidden.load(Relaxed)
    }
}

/// Perf changes these words from interrupts on this CPU, so reads of them are volatile: the
/// compiler keeps them in order, and the CPU always sees its own accesses in order.
impl Counter for Local<'_> {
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
    fn index(&self) -> Option<u32> {
        // SAFETY: By the invariant.
        unsafe {
            let hw = &raw const (*self.event).hw;
            let state = (&raw const (*hw).state).read_volatile() as u32;
            (state & bindings::PERF_HES_UPTODATE == 0)
                .then(|| arch::counter_index(hw).read_volatile() as u32)
        }
    }

    #[inline(always)]
    fn number(&self, index: u32) -> u32 {
        arch::hardware_number(index)
    }

    #[inline(always)]
    fn hardware(&self, index: u32) -> Option<u64> {
        // SAFETY: `pmuclock_core` passes what `index` returned, so by the invariant.
        unsafe { arch::read_counter(index) }
    }

    #[inline(always)]
    fn hardware_quickly(&self, index: u32) -> Option<u64> {
        // SAFETY: `pmuclock_core` passes what `index` returned, so by the invariant.
        unsafe { arch::read_usual_counter(index) }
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
        arch::replace_local(&self.cpu.latest, old, new)
    }

    #[inline(always)]
    fn advance(&self, now: u64) -> bool {
        arch::advance_local::<{ counter::SMALL_ADVANCE.ilog2() }>(&self.cpu.latest, now)
    }

    #[inline(always)]
    fn ticks(&self) -> u64 {
        arch::ticks()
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
    fn condemn(&self) {
        self.cpu.event.store(&raw mut PARKED, Relaxed);
        // SAFETY: By the invariant.
        let here = unsafe { Pinned::new() };
        // What programs have read is lost with the counter, so go to the most that it can have been.
        if let Some(reach) = user_page::SLOTS.here(&here).and_then(Slot::withdraw) {
            let most = reach.min(self.pace().at(self.ticks()));
            self.cpu.latest.fetch_max(most, Relaxed);
        }
    }
}

/// Whether any CPU's reads are using a counter at this moment. Any context will do.
pub(crate) fn any_counting() -> bool {
    Pinned::with(|_| {
        CpuId::all()
            .map(|cpu| CPUS.on(cpu).event.load(Relaxed))
            .any(|event| {
                // SAFETY: By `Cpu`'s invariant, since no grace period ends while preemption is off.
                let state = unsafe { (&raw const (*event).state).read_volatile() };
                event != &raw mut PARKED && state >= bindings::PERF_EVENT_STATE_INACTIVE
            })
    })
}

/// Why an [`Event`] is not counting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stopped {
    /// Perf has no counter free for it.
    NoRoom,
    /// Its counter hardly moves.
    TooSlow,
    /// Its counter is of a kind that we cannot read.
    Unreadable,
}

/// A pinned cycles event that does not sample.
///
/// # Invariants
///
/// `raw` is a kernel counter on `cpu` that this value owns.
pub(crate) struct Event {
    raw: NonNull<bindings::perf_event>,
    cpu: CpuId,
}

// SAFETY: Perf's functions may be called from any thread.
unsafe impl Send for Event {}
// SAFETY: Perf does its own locking, and our reads are volatile.
unsafe impl Sync for Event {}

impl Event {
    /// The slowest counter that is taken for one of cycles.
    pub(crate) const MIN_MHZ: u64 = 10;

    /// Makes a stopped event, which will count on from the CPU's latest value.
    pub(crate) fn new(cpu: CpuId, exclude_guest: bool) -> Result<Self> {
        let mut attr = bindings::perf_event_attr {
            type_: bindings::PERF_TYPE_HARDWARE,
            config: bindings::PERF_COUNT_HW_CPU_CYCLES.into(),
            ..Default::default()
        };
        attr.set_pinned(1);
        attr.set_exclude_guest(exclude_guest.into());
        let raw = create_disabled(attr, cpu.number() as c_int)?;
        let carried = CPUS.on(cpu).latest.load(Relaxed);
        // SAFETY: The event is ours, and perf leaves its count alone while it is disabled.
        unsafe {
            (&raw mut (*raw.as_ptr()).count)
                .cast::<u64>()
                .write(carried)
        };
        Ok(Self { raw, cpu })
    }

    /// Puts the event on a counter, measures that, and lets the CPU's reads use it.
    pub(crate) fn start(&self) -> Result<(), Stopped> {
        // SAFETY: By the invariant.
        unsafe { bindings::perf_event_enable(self.raw.as_ptr()) };
        if self.is_refused() {
            return Err(Stopped::NoRoom);
        }
        self.cpu
            .run(|here| self.publish(here))
            .unwrap_or(Err(Stopped::NoRoom))
    }

    /// Runs on the event's CPU with interrupts off, so perf cannot move it meanwhile.
    fn publish(&self, here: &Pinned) -> Result<(), Stopped> {
        if self.state() != bindings::PERF_EVENT_STATE_ACTIVE {
            return Err(Stopped::NoRoom);
        }
        // SAFETY: By the invariant. An active event holds its PMU.
        let capabilities = unsafe { (*(*self.raw.as_ptr()).pmu).capabilities } as u32;
        if !arch::counters_readable() || capabilities & bindings::PERF_PMU_CAP_NO_INTERRUPT != 0 {
            return Err(Stopped::Unreadable);
        }
        let cpu = CPUS.here(here);
        // SAFETY: By the invariant. It is a hardware event.
        let config = unsafe {
            (*self.raw.as_ptr())
                .hw
                .__bindgen_anon_1
                .__bindgen_anon_1
                .config
        };
        cpu.hidden.store(arch::hides_from_user(config), Relaxed);
        // INVARIANT: The event is active here, and the counters are readable.
        let local = Local {
            cpu,
            event: self.raw.as_ptr(),
        };
        // SAFETY: By the invariant. The period of an event that does not sample never changes.
        let period = unsafe { (*self.raw.as_ptr()).hw.sample_period };
        let loaded = local.index().and_then(|index| local.hardware(index));
        let mask = counter::mask(period, loaded.filter(|_| arch::FIXED_MASK.is_none()));
        let mask = mask.filter(|&mask| arch::FIXED_MASK.is_none_or(|fixed| fixed == mask));
        cpu.mask.store(mask.ok_or(Stopped::Unreadable)?, Relaxed);

        let slope = measure(&local).ok_or(Stopped::TooSlow)?;
        let ticks = arch::ticks();
        cpu.slope.store(slope, Relaxed);
        cpu.origin
            .store(Pace::origin(slope, counter::peek(&local), ticks), Relaxed);
        cpu.event
            .store(self.raw.as_ptr(), core::sync::atomic::Ordering::Release);
        Ok(())
    }

    /// Takes the event off its counter. Reads stand still at its final count.
    /// Returns whether they were still using it: see [`Self::is_published`].
    pub(crate) fn stop(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::perf_event_disable(self.raw.as_ptr()) };
        // An offline CPU has no reads that could have missed the final count.
        let _ = self
            .cpu
            .run(|here| counter::read_carefully(&Local::new(here)));
        let published = self.is_published();
        self.park();
        published
    }

    fn park(&self) {
        CPUS.on(self.cpu).event.store(&raw mut PARKED, Relaxed);
    }

    fn state(&self) -> bindings::perf_event_state {
        // SAFETY: By the invariant.
        unsafe { (&raw const (*self.raw.as_ptr()).state).read_volatile() }
    }

    /// Whether perf found no counter for it, in which case it stays off until started again.
    pub(crate) fn is_refused(&self) -> bool {
        self.state() == bindings::PERF_EVENT_STATE_ERROR
    }

    /// Whether reads use it. A read that sees its count leap puts an end to that.
    pub(crate) fn is_published(&self) -> bool {
        CPUS.on(self.cpu).event.load(Relaxed) == self.raw.as_ptr()
    }

    /// The counter that it is on, as the newest kernel's perf numbers them.
    pub(crate) fn index(&self) -> i32 {
        // SAFETY: By the invariant. It is a hardware event.
        let index = unsafe {
            (&raw const (*self.raw.as_ptr())
                .hw
                .__bindgen_anon_1
                .__bindgen_anon_1
                .idx)
                .read_volatile()
        };
        u32::try_from(index).map_or(index, |index| arch::hardware_number(index) as i32)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.park();
        // SAFETY: By the invariant. Perf frees it after a grace period, as `Cpu` requires.
        unsafe { bindings::perf_event_release_kernel(self.raw.as_ptr()) };
    }
}

/// Makes a kernel counter, which the caller must release.
pub(super) fn create_disabled(
    mut attr: bindings::perf_event_attr,
    cpu: c_int,
) -> Result<NonNull<bindings::perf_event>> {
    attr.size = size_of_val(&attr) as u32;
    attr.set_disabled(1);
    // SAFETY: Perf copies the attributes and checks the CPU.
    let raw = from_err_ptr(unsafe {
        bindings::perf_event_create_kernel_counter(
            &mut attr,
            cpu,
            ptr::null_mut(),
            None,
            ptr::null_mut(),
        )
    })?;
    NonNull::new(raw).ok_or(EINVAL)
}

/// Spins for 100 µs or more, and gives the [`Pace::slope`] of a counter that is fast enough. It takes the
/// best of several spans, because a hypervisor may take the CPU away during any one.
fn measure(local: &Local<'_>) -> Option<u64> {
    const SPANS: usize = 5;
    const SPAN_US: u64 = 20;
    const LONGEST: u64 = 25;

    let khz = match arch::tick_khz() {
        0 => 1_000_000,
        khz => khz,
    };
    let span = (khz * SPAN_US).div_ceil(1000);
    let mut slope = None;
    for _ in 0..SPANS {
        let (began, first) = (arch::ticks(), counter::peek(local));
        // In a guest, a read may leave for the host for longer than a span, and none of that counts.
        let reading = arch::ticks().wrapping_sub(began);
        let spin = reading.saturating_mul(4).min(span * LONGEST).max(span);
        while arch::ticks().wrapping_sub(began) < reading.saturating_add(spin) {}
        let cycles = counter::peek(local).saturating_sub(first);
        let ticks = arch::ticks().wrapping_sub(began);
        if cycles.saturating_mul(khz) >= ticks.saturating_mul(Event::MIN_MHZ * 1000) {
            slope = slope.max(Some(Pace::slope(cycles, ticks, khz)));
        }
    }
    slope
}
