// SPDX-License-Identifier: GPL-2.0

//! With no PMU the module loads, offers no cycle clock, and gives the cause and the remedy.

use testlib::kmsg::Log;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::NoPmu]);

fn run() -> Result<()> {
    let mut log = Log::from_now()?;
    module::load()?;
    let instance = Instance::new()?;
    // Long enough for a retry to repeat a line.
    wait::sleep(ms(1200));
    let log = log.take()?;
    for clock in CYCLE_CLOCKS {
        let start = format!("pmuclock: {clock} unavailable: no PMU (");
        let lines = log
            .iter()
            .filter(|line| line.text.starts_with(&start))
            .count();
        ensure!(
            lines == 1,
            "{lines} lines of the log start with \"{start}\""
        );
        ensure!(
            status::explanation(clock)?.contains("no PMU"),
            "the wrong reason"
        );
        ensure!(!instance.offers(clock)?, "trace_clock lists {clock}");
        refused(clock, instance.select(clock), &[Errno::EINVAL])?;
        refused(clock, Device::open(clock), &[Errno::ENOENT])?;
    }
    status::expect_both("state", "unavailable")?;
    status::expect_both(&format!("cpu{}", cpu::first()), "no-pmu")?;
    instance.select("mono_raw")?;
    instance.expect_clock("mono_raw")
}
