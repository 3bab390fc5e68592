// SPDX-License-Identifier: GPL-2.0

//! The perf event that holds a hardware counter for one CPU.

use super::{arch, Local, CPUS, PARKED};
use crate::pmuclock_core::counter::{self, Counter as _, Pace};
use crate::sys::cpu::{CpuId, PreemptOff};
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

/// A pinned cycles event that does not sample.
///
/// # Invariants
///
/// `raw` is a hardware event on `cpu`.
pub(crate) struct Event {
    raw: KernelEvent,
    cpu: CpuId,
}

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
        let raw = KernelEvent::disabled(attr, cpu)?;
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
    fn publish(&self, here: &PreemptOff) -> Result<(), Stopped> {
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
        let ticks = time::ticks();
        cpu.slope.store(slope, Relaxed);
        cpu.origin
            .store(Pace::origin(slope, counter::peek(&local), ticks), Relaxed);
        cpu.event.store(self.raw.as_ptr(), Release);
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
        // INVARIANT: Perf frees the event a grace period after `raw` is dropped, as `Cpu` requires.
        // That misses a read in the idle loop of an older kernel, but only a mediated vPMU has an
        // event dropped under reads, and no such kernel has one.
        self.park();
    }
}

/// Spins for 100 µs or more, and gives the [`Pace::slope`] of a counter that is fast enough. It takes the
/// best of several spans, because a hypervisor may take the CPU away during any one.
fn measure(local: &Local<'_>) -> Option<u64> {
    const SPANS: usize = 5;
    const SPAN_US: u64 = 20;
    const LONGEST: u64 = 25;

    let khz = match time::tick_khz() {
        0 => 1_000_000,
        khz => khz,
    };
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
