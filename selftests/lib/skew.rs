// SPDX-License-Identifier: GPL-2.0

//! Drives the CPUs' raw counts apart, so that ordering has something to do.

use crate::{
    clock::{Device, RAW},
    cpu, emulator, module, pmu, status, wait,
};
use anyhow::{ensure, Result};

const APART: u64 = 1 << 29;

/// Two CPUs, of which the first has counted far more.
#[derive(Clone, Copy)]
pub struct Skew {
    pub ahead: usize,
    pub behind: usize,
}

impl Skew {
    pub fn cpus(self) -> [usize; 2] {
        [self.ahead, self.behind]
    }
}

/// Loads the module, and leaves the calling thread on the CPU that is ahead.
pub fn load() -> Result<Skew> {
    let skew = Skew {
        ahead: cpu::first(),
        behind: cpu::last(),
    };
    cpu::pin(skew.ahead)?;
    emulator::set_mhz(skew.ahead, 5000)?;
    emulator::set_mhz(skew.behind, 500)?;
    // Where counters run on in idle, all CPUs count alike. One can fall behind only if the module
    // gets no counter on it at first.
    let late = !emulator::has_pmu() && pmu::counts_in_idle()?;
    let hogs = late.then(|| pmu::Hogs::fill(&[skew.behind])).transpose()?;
    module::load()?;
    let raw = Device::open(RAW)?;
    while raw.read()? < APART + APART / 2 {
        wait::spin(wait::ms(5));
    }
    drop(hogs);
    status::wait_for(&format!("{RAW}.state"), "counting")?;
    cpu::pin(skew.behind)?;
    let behind = raw.read()?;
    cpu::pin(skew.ahead)?;
    let gap = raw.read()?.saturating_sub(behind);
    ensure!(
        gap > APART / 2,
        "the raw counts are only {gap} apart: is the machine busy?"
    );
    Ok(skew)
}
