// SPDX-License-Identifier: GPL-2.0

//! The NMI watchdog keeps its counter, and may come and go under the clock.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::File(pmu::WATCHDOG)]);

fn run() -> Result<()> {
    let cpu = cpu::last();
    pmu::stop_watchdog()?;
    let all = pmu::free_counters(cpu)?;
    if undo::set(pmu::WATCHDOG, "1").is_err() || pmu::free_counters(cpu)? == all {
        bail!(Skip("needs an NMI watchdog that uses the PMU"));
    }
    module::load()?;
    let mut watch = Watch::new(cpu)?;
    for (watchdog, taken) in [("1", 2), ("0", 1), ("1", 2)] {
        undo::set(pmu::WATCHDOG, watchdog)?;
        watch.expect_counting()?;
        let free = pmu::free_counters(cpu)?;
        ensure!(
            free == all - taken,
            "{free} of {all} counters are free, with nmi_watchdog={watchdog}"
        );
    }
    drop(watch);
    module::unload()?;
    ensure!(
        pmu::free_counters(cpu)? == all - 1,
        "the watchdog lost its counter"
    );
    Ok(())
}
