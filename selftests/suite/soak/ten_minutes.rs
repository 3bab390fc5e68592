// SPDX-License-Identifier: GPL-2.0

//! For ten minutes the clocks keep R2 and O2, under sampling, multiplexing, the function tracer,
//! wake-ups, and users that come and go.

use std::time::{Duration, Instant};
use testlib::prelude::*;
use testlib::{siege::Siege, traffic};

pub const TEST: Test = Test::new(run, &[Need::Pmu]).timeout(900).disruptive();

fn run() -> Result<()> {
    pmu::hasten_overflows(4000)?;
    module::load()?;
    let instance = Instance::new()?;
    let mut others = Vec::from(traffic::wakeups()?);
    others.push(Child::repeat(|| {
        for name in CYCLE_CLOCKS {
            traffic::use_perf(name)?;
            traffic::use_ftrace(&instance, name)?;
            wait::sleep(ms(500));
        }
        Ok(())
    })?);
    let mut siege = Siege::begin(&[("function", CYCLES)])?;
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(600) {
        siege.round(|| wait::spin(ms(5)))?;
    }
    siege.end()?;
    status::expect_both("state", "counting")?;
    status::expect("probes.missed", "0")?;
    others.into_iter().try_for_each(Child::kill)
}
