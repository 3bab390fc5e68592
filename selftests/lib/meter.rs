// SPDX-License-Identifier: GPL-2.0

//! Checks that one CPU's raw clock is exact (promise R1), by the machine's best reference.

use crate::{
    clock::{nanoseconds, Device, RAW},
    cpu, emulator, module, note,
    perf::{Attr, Event},
    pmu, wait,
};
use anyhow::{bail, ensure, Context, Result};
use std::time::Duration;

enum Reference {
    Emulator,
    /// Under `-icount`, QEMU's arm64 counter is the virtual clock.
    Nanoseconds,
    Perf(Event),
}

/// A read of the clock between two of the reference.
#[derive(Clone, Copy)]
pub struct Reading {
    pub before: u64,
    pub raw: u64,
    pub after: u64,
}

impl Reading {
    /// By how much the clock's advance since `earlier` lies outside what the reference allows.
    pub fn error_since(self, earlier: Self) -> i64 {
        let advance = self.raw.wrapping_sub(earlier.raw) as i64;
        let least = self.before as i64 - earlier.after as i64;
        advance - advance.clamp(least, (self.after - earlier.before) as i64)
    }
}

pub struct Meter {
    clock: Device,
    reference: Reference,
    /// The cycles in a millisecond, if the counter runs on while its CPU sleeps.
    idle_speed: Option<u64>,
}

impl Meter {
    /// Pins the calling thread to the last CPU, and loads the module.
    pub fn load() -> Result<Self> {
        cpu::pin(cpu::last())?;
        let idle_speed = pmu::counts_in_idle()?
            .then(|| pmu::speed(wait::sleep))
            .transpose()?;
        let instructions = emulator::counts_instructions();
        module::load()?;
        let reference = if emulator::has_pmu() {
            Reference::Emulator
        } else if instructions && idle_speed.is_some() {
            Reference::Nanoseconds
        } else {
            Reference::Perf(Attr::cycles().pinned().on_cpu(cpu::last())?)
        };
        Ok(Self {
            clock: Device::open(RAW)?,
            reference,
            idle_speed,
        })
    }

    pub fn reference_name(&self) -> &'static str {
        match self.reference {
            Reference::Emulator | Reference::Nanoseconds => "the emulator's true count",
            Reference::Perf(_) => "perf's count",
        }
    }

    fn reference(&self) -> Result<u64> {
        let count = match &self.reference {
            Reference::Emulator => emulator::true_count(),
            Reference::Nanoseconds => Some(nanoseconds()),
            Reference::Perf(event) => event.count()?,
        };
        count.context("the reference has no counter")
    }

    pub fn read(&self) -> Result<Reading> {
        Ok(Reading {
            before: self.reference()?,
            raw: self.clock.read()?,
            after: self.reference()?,
        })
    }

    /// The narrowest of a few readings.
    pub fn read_closely(&self) -> Result<Reading> {
        let readings = (0..8).map(|_| self.read()).collect::<Result<Vec<_>>>()?;
        readings
            .into_iter()
            .min_by_key(|r| r.after - r.before)
            .context("no reading")
    }

    /// Lets `cycles` pass without reading the clock.
    pub fn pass(&self, cycles: u64) -> Result<()> {
        let end = self.reference()? + cycles;
        while let Some(left) = end.checked_sub(self.reference()?) {
            match self.idle_speed {
                Some(speed) => wait::sleep(Duration::from_micros(left / speed * 900 + 50)),
                None => wait::spin(Duration::from_micros(100)),
            }
        }
        Ok(())
    }

    /// Takes the count past `boundary`, with reads all the while or with none.
    ///
    /// Gives `None` if the count was past it too soon.
    fn cross(&self, boundary: u64, reading: bool) -> Result<Option<Crossing>> {
        // A wide margin keeps a busy host from spoiling the approach. It is narrow only where the
        // test can sleep until it gets there, which is far quicker than spinning.
        let margin = boundary / if self.idle_speed.is_some() { 128 } else { 4 };
        self.pass((boundary - margin).saturating_sub(self.read()?.raw))?;
        let mut last = self.read_closely()?;
        if last.raw >= boundary {
            return Ok(None);
        }
        let mut crossing = Crossing::default();
        while last.raw < boundary + margin {
            if !reading {
                self.pass(boundary + margin - last.raw)?;
            }
            let next = self.read()?;
            ensure!(
                next.raw >= last.raw,
                "went back from {} to {}",
                last.raw,
                next.raw
            );
            crossing.add(next.error_since(last));
            last = next;
        }
        Ok(Some(crossing))
    }
}

#[derive(Debug, Default)]
struct Crossing {
    differences: u64,
    inexact: u64,
    worst: u64,
}

impl Crossing {
    fn add(&mut self, error: i64) {
        self.differences += 1;
        self.inexact += u64::from(error != 0);
        self.worst = self.worst.max(error.unsigned_abs());
    }
}

/// Loads the module afresh until `measure` returns true, five times at most.
///
/// perf drops the cycles between reading an overflowed counter and rewriting it. That is an
/// instant, unless the host deschedules the vCPU just then; and that does not happen every time.
pub fn attempt(mut measure: impl FnMut(&Meter) -> Result<bool>) -> Result<()> {
    for _ in 0..5 {
        let good = measure(&Meter::load()?)?;
        module::unload()?;
        if good {
            return Ok(());
        }
    }
    bail!("out of tolerance five times running")
}

/// Expects exact differences as the count crosses each power of two, between reads and during one.
///
/// The only exceptions are the cycles that perf drops at an overflow, of the clock's counter or
/// of the reference's.
pub fn expect_exact_across(powers: [u32; 2]) -> Result<()> {
    for reading in [false, true] {
        attempt(|meter| {
            for power in powers {
                let Some(crossing) = meter.cross(1 << power, reading)? else {
                    note!("2^{power} passed too soon");
                    return Ok(false);
                };
                let Crossing { inexact, worst, .. } = crossing;
                note!("2^{power}: {crossing:?}");
                ensure!(
                    worst < 1 << (power - 1),
                    "a whole period was gained or lost"
                );
                if inexact > 2 || worst > (1 << power) / 1000 {
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
    }
    Ok(())
}
