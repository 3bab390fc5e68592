// SPDX-License-Identifier: GPL-2.0

//! When one CPU cannot count, the status names it, and none of its stamps is silently zero.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    let (good, bad) = (cpu::first(), cpu::last());
    let _hogs = pmu::Hogs::fill(&[bad])?;
    module::load()?;
    status::expect_both("state", "partial")?;
    status::expect_both(&format!("cpu{good}"), "counting")?;
    status::expect_both(&format!("cpu{bad}"), "pmu-full")?;
    for name in CYCLE_CLOCKS {
        let reason = status::explanation(name)?;
        ensure!(
            reason.contains(&bad.to_string()),
            "the reason does not name CPU {bad}"
        );
    }
    let (cycles, raw) = (Device::open(CYCLES)?, Device::open(RAW)?);
    Watch::new(good)?.expect_counting()?;
    let before = cycles.read()?;
    cpu::pin(bad)?;
    refused("a raw read", raw.read(), &[Errno::ENODATA])?;
    ensure!(
        cycles.read()? >= before,
        "pmu_cycles went back on the CPU that cannot count"
    );
    Ok(())
}
