// SPDX-License-Identifier: GPL-2.0

//! When the counters are rewritten behind perf's back, stamps get no records until they have been
//! restarted, and no record has the leap in it.

use std::io::Write;
use testlib::emulator::Msrs;
use testlib::prelude::*;
use testlib::rings::{self, Rings};

pub const TEST: Test = Test::new(run, &[Need::EmulatedAmdPmu]);

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    module::load()?;
    let cpu = cpu::last();
    cpu::pin(cpu)?;
    let mut rings = Rings::start(&rings::request(0, &[rings::CACHE_MISSES]))?;
    let instance = Instance::on("pmu_cycles+counts")?;
    let (mut marker, msrs) = (instance.raw_marker()?, Msrs::open(cpu)?);
    let mut mark = || {
        rings.take(cpu);
        marker.write_all(&blank())?;
        Ok::<_, anyhow::Error>(rings.take(cpu).pop())
    };
    let before = mark()?.context("no record")?;
    // So long a time would allow a further event this leap, but not the cycles.
    wait::spin(ms(50));
    (0..2).try_for_each(|counter| msrs.flip(pmu::counter_msr(counter), 1 << 35))?;
    let mut after = mark()?;
    wait::until("the counters have restarted", || {
        after = after.take().or(mark()?);
        Ok(after.is_some())
    })?;
    status::expect(&format!("counter.cpu{cpu}.leaps"), "1")?;
    let grown = after.context("no record")?[1] - before[1];
    ensure!(grown < 1 << 33, "the count leapt by {grown}");
    Ok(())
}
