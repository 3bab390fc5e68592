// SPDX-License-Identifier: GPL-2.0

//! A bad name gets `EINVAL`, and leaves the instance on its clock.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let instance = Instance::on(RAW)?;
    let long = CYCLES.repeat(20);
    for name in [
        "",
        "pmu",
        "pmu_cycle",
        "pmu_cycles_",
        "pmu_cycles_raw2",
        "PMU_CYCLES",
        "pmu_cycles x",
        &long,
    ] {
        refused(
            &format!("{name:?}"),
            instance.select(name),
            &[Errno::EINVAL],
        )?;
        instance.expect_clock(RAW)?;
    }
    instance.select("local")?;
    module::unload()?;
    refused(
        "a name after unloading",
        instance.select(CYCLES),
        &[Errno::EINVAL],
    )
}
