// SPDX-License-Identifier: GPL-2.0

//! A CPU that was offline at load counts once it is online, and joins the order.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Hotplug]).disruptive();

fn run() -> Result<()> {
    let cpu = cpu::last();
    cpu::set_online(cpu, false)?;
    module::load()?;
    status::expect_both("state", "counting")?;
    status::expect_both(&format!("cpu{cpu}"), "offline")?;
    let cycles = Device::open(CYCLES)?;
    cpu::pin(cpu::first())?;
    cpu::set_online(cpu, true)?;
    status::expect_both(&format!("cpu{cpu}"), "counting")?;
    let before = cycles.read()?;
    let mut watch = Watch::new(cpu)?;
    ensure!(
        cycles.read()? >= before,
        "pmu_cycles went back on the new CPU"
    );
    watch.expect_counting()
}
