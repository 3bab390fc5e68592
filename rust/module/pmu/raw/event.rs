// SPDX-License-Identifier: GPL-2.0

//! The perf event that holds a hardware counter for one CPU.

use super::{arch, Kind, Local, Which, PARKED};
use crate::pmuclock_core::counter::{self, Counter as _, Pace};
use crate::pmuclock_core::counts;
use crate::sys::cpu::{Area, CpuId, PreemptOff};
use crate::sys::perf_event::KernelEvent;
use crate::sys::{bindings, time};
use core::sync::atomic::Ordering::{Relaxed, Release};
use kernel::prelude::*;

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

/// The types of event that perf hands to the CPU's own PMU, besides that PMU's own type.
const CORE_TYPES: [u32; 3] = [
    bindings::PERF_TYPE_HARDWARE,
    bindings::PERF_TYPE_HW_CACHE,
    bindings::PERF_TYPE_RAW,
];

/// The event that a clock counts.
pub(crate) const fn of_clock(kind: Kind) -> counts::Event {
    let config = match kind {
        Kind::Cycles => bindings::PERF_COUNT_HW_CPU_CYCLES,
        Kind::Instructions => bindings::PERF_COUNT_HW_INSTRUCTIONS,
    };
    counts::Event {
        kind: bindings::PERF_TYPE_HARDWARE,
        config: [config as u64, 0, 0],
        exclude_user: false,
        exclude_kernel: false,
    }
}

fn create(cpu: CpuId, event: &counts::Event, exclude_guest: bool) -> Result<KernelEvent> {
    let mut attr = bindings::perf_event_attr {
        type_: event.kind,
        config: event.config[0],
        ..Default::default()
    };
    attr.__bindgen_anon_3.config1 = event.config[1];
    attr.__bindgen_anon_4.config2 = event.config[2];
    attr.set_pinned(1);
    attr.set_exclude_user(event.exclude_user.into());
    attr.set_exclude_kernel(event.exclude_kernel.into());
    // An arm64 kernel without VHE has a part in EL2, which is not the program's.
    attr.set_exclude_hv(event.exclude_kernel.into());
    attr.set_exclude_guest(exclude_guest.into());
    KernelEvent::disabled(attr, cpu)
}

/// A pinned event that does not sample.
///
/// # Invariants
///
/// `raw` is a hardware event on `cpu`, of the PMU that counts that CPU's cycles.
pub(crate) struct Event {
    raw: KernelEvent,
    cpu: CpuId,
    which: Which,
}

impl Event {
    /// The slowest counter that is taken for one of cycles.
    pub(crate) const MIN_MHZ: u64 = 10;

    /// Makes a stopped event, which will count on from the latest value of that counter.
    pub(crate) fn new(
        cpu: CpuId,
        which: Which,
        event: &counts::Event,
        exclude_guest: bool,
    ) -> Result<Self> {
        let cycles = of_clock(Kind::Cycles);
        let mut raw = create(cpu, &cycles, exclude_guest)?;
        if *event != cycles {
            // SAFETY: The event is ours, and holds its PMU.
            let (pmu, own_type) = unsafe { ((*raw.as_ptr()).pmu, (*(*raw.as_ptr()).pmu).type_) };
            // Another PMU's event is not even made. That of a kprobe, for one, would take locks
            // that the caller's nest inside.
            if !CORE_TYPES.contains(&event.kind) && event.kind != own_type as u32 {
                return Err(ENOENT);
            }
            raw = create(cpu, event, exclude_guest)?;
            // SAFETY: The event is ours.
            if unsafe { (*raw.as_ptr()).pmu } != pmu {
                return Err(ENOENT);
            }
        }
        // A shortcut for a count of zero would go on holding once `PARKED` had replaced the event.
        let carried = which.on(cpu).latest.load(Relaxed).max(1);
        // SAFETY: The event is ours, and perf leaves its count alone while it is disabled.
        unsafe {
            (&raw mut (*raw.as_ptr()).count)
                .cast::<u64>()
                .write(carried)
        };
        Ok(Self { raw, cpu, which })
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
    fn publish(&self, here: &PreemptOff) -> Result<(), Stopped> {
        if self.state() != bindings::PERF_EVENT_STATE_ACTIVE {
            return Err(Stopped::NoRoom);
        }
        // SAFETY: By the invariant. An active event holds its PMU.
        let capabilities = unsafe { (*(*self.raw.as_ptr()).pmu).capabilities } as u32;
        if !arch::counters_readable() || capabilities & bindings::PERF_PMU_CAP_NO_INTERRUPT != 0 {
            return Err(Stopped::Unreadable);
        }
        let words = self.which.within(Area::new(here));
        // SAFETY: By the invariant. It is a hardware event.
        let (config, register) = unsafe {
            let hw = &raw const (*self.raw.as_ptr()).hw.__bindgen_anon_1.__bindgen_anon_1;
            ((*hw).config, (*hw).event_base)
        };
        // Intel's driver has a pseudo-event for a guest's branch records, which is on no counter.
        if cfg!(CONFIG_X86_64) && register == 0 {
            return Err(Stopped::Unreadable);
        }
        words.hidden.store(arch::hides_from_user(config), Relaxed);
        // INVARIANT: The event is active here, and the counters are readable.
        let local = Local {
            which: self.which,
            words,
            event: self.raw.as_ptr(),
        };
        // SAFETY: By the invariant. The period of an event that does not sample never changes.
        let period = unsafe { (*self.raw.as_ptr()).hw.sample_period };
        let loaded = local.index().and_then(|index| local.hardware(index));
        let mask = counter::mask(period, loaded.filter(|_| arch::FIXED_MASK.is_none()));
        let mask = mask.filter(|&mask| arch::FIXED_MASK.is_none_or(|fixed| fixed == mask));
        words.mask.store(mask.ok_or(Stopped::Unreadable)?, Relaxed);

        // No cycle holds more of an event than this many times what the cycles' own slope allows. An
        // event such as the number of loads in flight may count dozens in each.
        let beside_cycles = |times: u64| {
            let measured = Kind::Cycles.here(here).words.slope.load(Relaxed);
            measured
                .max(Pace::slope(0, 1, tick_khz()))
                .saturating_mul(times)
        };
        let slope = match self.which {
            Which::Clock(Kind::Cycles) => measure(&local),
            Which::Clock(Kind::Instructions) => retires(&local).then(|| beside_cycles(8)),
            Which::Further(..) => Some(beside_cycles(256)),
        };
        let slope = slope.ok_or(Stopped::TooSlow)?;
        // A read that this has interrupted may yet store an origin for the slope that it saw.
        let slope = match self.is_published() {
            true => words.slope.load(Relaxed),
            false => slope,
        };
        let ticks = time::ticks();
        words.slope.store(slope, Relaxed);
        words
            .origin
            .store(Pace::origin(slope, counter::peek(&local), ticks), Relaxed);
        words.event.store(self.raw.as_ptr(), Release);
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
            .run(|here| counter::read_carefully(&Local::new(here, self.which)));
        let published = self.is_published();
        self.park();
        published
    }

    fn park(&self) {
        self.which
            .on(self.cpu)
            .event
            .store(&raw mut PARKED, Relaxed);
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
        self.which.on(self.cpu).event.load(Relaxed) == self.raw.as_ptr()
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
        // INVARIANT: Perf frees the event a grace period after `raw` is dropped, as `Words` requires.
        // That misses a read in the idle loop of an older kernel, which `counters::release` waits
        // for. Otherwise only a mediated vPMU has an event dropped under reads, and those kernels
        // have none.
        self.park();
    }
}

fn tick_khz() -> u64 {
    match time::tick_khz() {
        0 => 1_000_000,
        khz => khz,
    }
}

/// Whether a counter of instructions sees those of a loop. How long they take does not matter.
fn retires(local: &Local<'_>) -> bool {
    const TURNS: u64 = 1000;
    let first = counter::peek(local);
    for turn in 0..TURNS {
        core::hint::black_box(turn);
    }
    counter::peek(local).saturating_sub(first) >= TURNS / 2
}

/// Spins for 100 µs or more, and gives the [`Pace::slope`] of a counter that is fast enough. It takes the
/// best of several spans, because a hypervisor may take the CPU away during any one.
fn measure(local: &Local<'_>) -> Option<u64> {
    const SPANS: usize = 5;
    const SPAN_US: u64 = 20;
    const LONGEST: u64 = 25;

    let khz = tick_khz();
    let span = (khz * SPAN_US).div_ceil(1000);
    let mut slope = None;
    for _ in 0..SPANS {
        let (began, first) = (time::ticks(), counter::peek(local));
        // In a guest, a read may leave for the host for longer than a span, and none of that counts.
        let reading = time::ticks().wrapping_sub(began);
        let spin = reading.saturating_mul(4).min(span * LONGEST).max(span);
        while time::ticks().wrapping_sub(began) < reading.saturating_add(spin) {}
        let cycles = counter::peek(local).saturating_sub(first);
        let ticks = time::ticks().wrapping_sub(began);
        if cycles.saturating_mul(khz) >= ticks.saturating_mul(Event::MIN_MHZ * 1000) {
            slope = slope.max(Some(Pace::slope(cycles, ticks, khz)));
        }
    }
    slope
}
