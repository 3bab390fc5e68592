// SPDX-License-Identifier: GPL-2.0

//! The PMU, as perf shows it without the module.

use crate::{
    cpu, emulator, file,
    msr::Msrs,
    perf::{Attr, Event},
    undo, wait,
};
use anyhow::{Context, Result};
use std::time::Instant;

pub const WATCHDOG: &str = "/proc/sys/kernel/nmi_watchdog";
/// More than any PMU has.
const TOO_MANY: usize = 40;
const PERF_CAPABILITIES: u64 = 0x345;
const FULL_WIDTH_WRITES: u64 = 1 << 13;

pub fn exists() -> bool {
    Attr::cycles().disabled().on_cpu(cpu::first()).is_ok()
}

pub fn counts_instructions() -> bool {
    let event = Attr::hardware(crate::rings::INSTRUCTIONS).disabled();
    event.on_cpu(cpu::first()).is_ok()
}

/// How many kinds of core have a PMU of their own.
pub fn kinds() -> usize {
    const SOURCES: &str = "/sys/bus/event_source/devices";
    let is_a_cores = |name: &String| file::exists(format!("{SOURCES}/{name}/cpus"));
    file::names(SOURCES).into_iter().filter(is_a_cores).count()
}

pub fn is_amd() -> bool {
    let cpus = file::read("/proc/cpuinfo").unwrap_or_default();
    cpus.contains("AuthenticAMD") || cpus.contains("HygonGenuine")
}

/// The cycles from one overflow of a counting event to the next.
pub fn overflow_period() -> u64 {
    // Intel's driver uses the whole counter only where it can write all of it.
    let is_wide = || Msrs::open(cpu::first()).and_then(|it| it.read(PERF_CAPABILITIES));
    if is_amd() || is_wide().is_ok_and(|bits| bits & FULL_WIDTH_WRITES != 0) {
        1 << 47
    } else {
        1 << 31
    }
}

pub fn can_overflow() -> bool {
    exists() && (emulator::has_pmu() || !is_amd())
}

/// Makes an emulated counter overflow every `milliseconds`. Call it before loading the module.
pub fn hasten_overflows(milliseconds: u64) -> Result<()> {
    stop_watchdog()?;
    emulator::set_all_mhz(overflow_period() / milliseconds / 1000)
}

/// Stops the NMI watchdog until the test ends. Its interrupts pause the counters, and an emulated
/// CPU that counts very fast would do nothing but handle them.
pub fn stop_watchdog() -> Result<()> {
    match file::read(WATCHDOG).as_deref() {
        Ok("1") => undo::set(WATCHDOG, "0"),
        _ => Ok(()),
    }
}

/// The cycles that this CPU counts in a millisecond of `activity`.
pub fn speed(activity: fn(std::time::Duration)) -> Result<u64> {
    let event = Attr::cycles().pinned().on_cpu(cpu::current()?)?;
    let count = || event.count()?.context("no counter is free");
    // A delay on either side of the count lowers the figure, so the highest is the truest.
    (0..3).try_fold(0, |best, _| {
        let (start, before) = (Instant::now(), count()?);
        activity(wait::ms(10));
        let speed = (count()? - before) as f64 / start.elapsed().as_secs_f64() / 1000.0;
        Ok(best.max(speed as u64))
    })
}

/// Whether this CPU's counter runs on while it idles, as QEMU's for arm64 does.
pub fn counts_in_idle() -> Result<bool> {
    Ok(speed(wait::sleep)? > speed(wait::spin)? / 10 * 9)
}

/// A pinned event that is still disabled. perf gives counters to older events first, so once it is
/// enabled it pushes the event of a module that was loaded after it to another counter.
pub fn rival(cpu: usize) -> Result<Event> {
    Attr::cycles().pinned().disabled().on_cpu(cpu)
}

/// Enough events like [`rival`] to take every counter.
pub struct Hogs(Vec<Event>);

impl Hogs {
    /// Makes the events, which take no counter until they are enabled.
    pub fn new(cpus: &[usize]) -> Result<Self> {
        Self::of(Attr::cycles(), cpus)
    }

    /// The same, for the counters that can count another event.
    pub fn of(event: Attr, cpus: &[usize]) -> Result<Self> {
        let places = cpus.iter().flat_map(|&cpu| [cpu; TOO_MANY]);
        let rival = |cpu| event.pinned().disabled().on_cpu(cpu);
        places.map(rival).collect::<Result<_>>().map(Self)
    }

    pub fn fill(cpus: &[usize]) -> Result<Self> {
        let hogs = Self::new(cpus)?;
        hogs.set_enabled(true)?;
        Ok(hogs)
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|event| event.set_enabled(enabled))
    }
}

/// How many more pinned cycles events `cpu` has room for.
pub fn free_counters(cpu: usize) -> Result<usize> {
    let hogs = Hogs::fill(&[cpu])?;
    hogs.0
        .iter()
        .map(|event| Ok(usize::from(event.count()?.is_some())))
        .sum()
}

/// The register of the counter that perf calls `index`.
pub fn counter_msr(index: u64) -> u64 {
    match index {
        _ if is_amd() => 0xc001_0201 + 2 * index,
        32.. => 0x309 + index - 32,
        _ if overflow_period() > 1 << 31 => 0x4c1 + index,
        _ => 0xc1 + index,
    }
}
