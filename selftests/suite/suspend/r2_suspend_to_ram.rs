// SPDX-License-Identifier: GPL-2.0

//! R2: every CPU carries its count across suspend to RAM, which resets the counters.

use testlib::prelude::*;
use testlib::sampling::expect_within;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::SuspendToRam]).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let cpus = cpu::online();
    let mut watches = cpus
        .iter()
        .map(|&cpu| Watch::new(cpu))
        .collect::<Result<Vec<_>>>()?;
    let (cycles, instance) = (Device::open(CYCLES)?, Instance::on(RAW)?);
    // These read the clock all the way down and up again.
    instance.enable("power/suspend_resume")?;
    for _ in 0..2 {
        let (before, raw_before) = (cycles.read()?, watches[0].read()?);
        testlib::power::suspend()?;
        ensure!(cycles.read()? > before, "pmu_cycles did not advance");
        status::expect_both("state", "counting")?;
        watches.iter_mut().try_for_each(Watch::expect_counting)?;
        expect_within(raw_before, &instance.stamps(cpus[0])?, watches[0].read()?)?;
    }
    cpus.iter()
        .try_for_each(|cpu| status::expect(&format!("counter.cpu{cpu}.leaps"), "0"))
}
