// SPDX-License-Identifier: GPL-2.0

//! If an event cannot have a counter of its own, nothing is recorded or run, and the message says why.

use testlib::{prelude::*, profile, stat, trace};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(profile::TOOLS)
    .timeout(300)
    .disruptive();

fn run() -> Result<()> {
    module::load()?;
    let refused = |options: &str, phrase| {
        let line = format!("pmuclock record {options} -- touch ran");
        profile::refused(&line, &[phrase])?;
        let left = [trace::files(), profile::instances()].concat();
        ensure!(left.is_empty(), "`{line}` left {left:?}");
        Ok(())
    };
    refused("--count no-such-event", "perf has no such event")?;
    refused("--count page-faults", "hardware counter")?;
    refused("--count instructions --clock mono", "cannot follow calls")?;
    let _hogs = pmu::Hogs::fill(&[cpu::last()])?;
    refused(
        &format!("--count {}", stat::list()),
        "too few free counters",
    )
}
