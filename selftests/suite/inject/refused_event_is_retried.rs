// SPDX-License-Identifier: GPL-2.0

//! When perf cannot make a CPU's event, the status says why, and the CPU counts once it can.

use testlib::{fault, prelude::*};

const CACHE: &str = "/sys/kernel/slab/perf_event/failslab";
const NEEDS: &[Need] = &[Need::Pmu, Need::Hotplug, fault::NEED, Need::File(CACHE)];

pub const TEST: Test = Test::new(run, NEEDS).disruptive();

fn run() -> Result<()> {
    let cpu = cpu::last();
    pmu::stop_watchdog()?;
    cpu::set_online(cpu, false)?;
    module::load()?;
    undo::set(CACHE, "1")?;
    fault::set("verbose", "0")?;
    fault::set("cache-filter", "Y")?;
    fault::set("ignore-gfp-wait", "N")?;
    fault::set("times", "1000")?;
    fault::set("probability", "100")?;

    cpu::set_online(cpu, true)?;
    status::expect_both("state", "partial")?;
    status::expect_both(&format!("cpu{cpu}"), "failed")?;
    status::explanation(CYCLES)?;
    fault::set("probability", "0")?;
    status::wait_for("pmu_cycles.state", "counting")?;
    Watch::new(cpu)?.expect_counting()
}
