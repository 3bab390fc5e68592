// SPDX-License-Identifier: GPL-2.0

//! On a PMU that is full at load no clock is offered, until a counter comes free.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    let hogs = pmu::Hogs::fill(&cpu::online())?;
    module::load()?;
    let instance = Instance::new()?;
    status::expect_both("state", "unavailable")?;
    status::expect_both(&format!("cpu{}", cpu::first()), "pmu-full")?;
    for name in CYCLE_CLOCKS {
        status::explanation(name)?;
        ensure!(!instance.offers(name)?, "trace_clock lists {name}");
        refused(name, instance.select(name), &[Errno::EINVAL])?;
        refused(name, Device::open(name), &[Errno::ENOENT])?;
    }
    drop(hogs);
    note!(
        "counting after {:.1?}",
        status::wait_for("pmu_cycles.state", "counting")?
    );
    wait::until("the devices", || {
        Ok(CYCLE_CLOCKS.iter().all(|name| Device::open(name).is_ok()))
    })?;
    instance.select(CYCLES)?;
    Watch::new(cpu::last())?.expect_counting()
}
