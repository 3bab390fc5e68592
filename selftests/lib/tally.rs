// SPDX-License-Identifier: GPL-2.0

//! Judges the order of stamps on `pmu_cycles`, with `pmu_cycles_raw` as the control.

use crate::{
    clock::{Device, CYCLES, RAW},
    note,
};
use anyhow::{ensure, Result};
use std::{
    fs::File,
    io::{Read, Write},
};

/// Counts the pairs of stamps that are out of order, on `pmu_cycles` and on its control.
#[derive(Default)]
pub struct Tally {
    pub pairs: u64,
    backward: [u64; 2],
    worst: u64,
}

impl Tally {
    /// Each argument is a stamp on `pmu_cycles` and one on `pmu_cycles_raw`.
    pub fn add(&mut self, earlier: [u64; 2], later: [u64; 2]) {
        self.pairs += 1;
        for clock in 0..2 {
            self.backward[clock] += u64::from(later[clock] < earlier[clock]);
        }
        self.worst = self.worst.max(earlier[0].saturating_sub(later[0]));
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.pairs += other.pairs;
        self.backward = [0, 1].map(|clock| self.backward[clock] + other.backward[clock]);
        self.worst = self.worst.max(other.worst);
        self
    }

    /// `pmu_cycles` must never go backward. The raw clock must, or the test shows nothing.
    pub fn verdict(&self, what: &str) -> Result<()> {
        let [cycles, raw] = self.backward;
        note!(
            "{} {what}: pmu_cycles went backward in {cycles}, pmu_cycles_raw in {raw}",
            self.pairs
        );
        ensure!(
            cycles == 0,
            "pmu_cycles went backward, by up to {}",
            self.worst
        );
        ensure!(raw > 0, "the control never went backward");
        Ok(())
    }
}

/// Both cycle clocks, for a [`Tally`].
pub struct Both([Device; 2]);

impl Both {
    pub fn open() -> Result<Self> {
        Ok(Self([Device::open(CYCLES)?, Device::open(RAW)?]))
    }

    pub fn read(&self) -> Result<[u64; 2]> {
        Ok([self.0[0].read()?, self.0[1].read()?])
    }
}

/// Passes stamps down a pipe.
pub fn send(mut pipe: &File, stamps: [u64; 2]) -> Result<()> {
    Ok(pipe.write_all(stamps.map(u64::to_ne_bytes).as_flattened())?)
}

pub fn receive(mut pipe: &File) -> Result<[u64; 2]> {
    let mut bytes = [[0; 8]; 2];
    pipe.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_ne_bytes))
}
