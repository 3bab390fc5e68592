// SPDX-License-Identifier: GPL-2.0

//! R2 and O2: a CPU carries its count across hotplug, under a trace and a reader that it evicts.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Hotplug]).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let cpu = cpu::last();
    let (mut watch, cycles, instance) = (
        Watch::new(cpu)?,
        Device::open(CYCLES)?,
        Instance::on(CYCLES)?,
    );
    instance.enable("sched/sched_switch")?;
    for _ in 0..5 {
        watch.expect_counting()?;
        let before = cycles.read()?;
        cpu::set_online(cpu, false)?;
        let evicted = cycles.read()?;
        status::expect_both(&format!("cpu{cpu}"), "offline")?;
        status::expect_both("state", "counting")?;
        cpu::set_online(cpu, true)?;
        status::expect_both(&format!("cpu{cpu}"), "counting")?;
        watch.expect_counting()?;
        let back = cycles.read()?;
        ensure!(
            before <= evicted && evicted <= back,
            "pmu_cycles read {before}, {evicted}, {back}"
        );
    }
    status::expect(&format!("counter.cpu{cpu}.leaps"), "0")?;
    cpu::set_online(cpu, false)?;
    drop((watch, cycles, instance));
    module::unload()
}
