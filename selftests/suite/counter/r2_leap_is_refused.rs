// SPDX-License-Identifier: GPL-2.0

//! R2: a counter rewritten behind perf's back makes no clock leap, on this CPU or on another.

use testlib::emulator::Msrs;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::EmulatedPmu]);

const LEAP: u64 = 1 << 45;

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    module::load()?;
    let cpu = cpu::last();
    let (mut watch, cycles, msrs) = (Watch::new(cpu)?, Device::open(CYCLES)?, Msrs::open(cpu)?);
    for leaps in ["1", "2"] {
        let msr = pmu::counter_msr(status::counter_index(cpu)?);
        watch.expect_counting()?;
        msrs.flip(msr, LEAP)?;
        watch.read()?;
        status::wait_for(&format!("counter.cpu{cpu}.leaps"), leaps)?;
        watch.read()?;
        status::wait_for(&format!("{RAW}.cpu{cpu}"), "counting")?;
        watch.expect_counting()?;
        cpu::pin(cpu::first())?;
        ensure!(
            cycles.read()? < LEAP / 2,
            "the leap spread through pmu_cycles"
        );
    }
    Ok(())
}
