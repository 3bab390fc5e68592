// SPDX-License-Identifier: GPL-2.0

//! Checks that one CPU's raw clock never decreases and never leaps (promise R2).

use crate::{
    clock::{nanoseconds, Device, RAW},
    cpu, emulator, wait,
};
use anyhow::{ensure, Result};

/// No CPU does more cycles in a nanosecond.
const FASTEST: u64 = 8;

pub struct Watch {
    cpu: usize,
    clock: Device,
    emulated: bool,
    last: u64,
    /// [`Self::ceiling`] just before `last` was read.
    ceiling: u64,
}

impl Watch {
    /// This and every method leave the calling thread pinned to `cpu`.
    pub fn new(cpu: usize) -> Result<Self> {
        cpu::pin(cpu)?;
        let (clock, emulated) = (Device::open(RAW)?, emulator::has_pmu());
        let mut watch = Self {
            cpu,
            clock,
            emulated,
            last: 0,
            ceiling: 0,
        };
        watch.ceiling = watch.ceiling();
        watch.last = watch.clock.read()?;
        Ok(watch)
    }

    /// A count that advances at least as fast as the clock may.
    fn ceiling(&self) -> u64 {
        let truth = self.emulated.then(emulator::true_count).flatten();
        truth.unwrap_or_else(|| nanoseconds() * FASTEST)
    }

    pub fn read(&mut self) -> Result<u64> {
        let Self { cpu, last, .. } = *self;
        cpu::pin(cpu)?;
        let (ceiling, now) = (self.ceiling(), self.clock.read()?);
        let most = self.ceiling() - self.ceiling;
        ensure!(
            now >= last,
            "CPU {cpu} went back by {}, from {last}",
            last - now
        );
        ensure!(
            now - last <= most,
            "CPU {cpu} leapt by {} in at most {most} cycles",
            now - last
        );
        (self.last, self.ceiling) = (now, ceiling);
        Ok(now)
    }

    fn busy_advance(&mut self) -> Result<u64> {
        let before = self.read()?;
        wait::spin(wait::ms(3));
        Ok(self.read()? - before)
    }

    pub fn expect_counting(&mut self) -> Result<()> {
        // The module refuses a counter below 10 MHz.
        let advance = self.busy_advance()?;
        ensure!(
            advance > 30_000,
            "CPU {} counted {advance} cycles in 3 ms",
            self.cpu
        );
        Ok(())
    }

    pub fn expect_still(&mut self) -> Result<()> {
        let advance = self.busy_advance()?;
        ensure!(
            advance == 0,
            "CPU {} advanced by {advance} with no counter",
            self.cpu
        );
        Ok(())
    }
}
