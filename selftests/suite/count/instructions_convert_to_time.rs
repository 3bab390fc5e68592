// SPDX-License-Identifier: GPL-2.0

//! A profile on `pmu_instructions` converts to times that lie within its recording, and a trace on it
//! is exported.

use nix::time::ClockId;
use std::time::Duration;
use testlib::{prelude::*, profile, trace};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(profile::TOOLS)
    .timeout(600)
    .disruptive();

fn run() -> Result<()> {
    module::load()?;
    let record = |options: &[&str]| {
        let mut command = std::process::Command::new("pmuclock");
        command.args(["record", "--clock", "pmu_instructions"]);
        process::run(command.args(options).args(["--", "seq", "30000"]))
    };
    let now = || anyhow::Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_nanos() as u64);
    let start = now()?;
    record(&["--perf=-B -N --no-bpf-event -e cpu-clock -c 100000"])?;
    let during = start..now()?;
    profile::convert("perf.data -o mono.data")?;
    let script = profile::run("perf script -i mono.data -F time --ns")?;
    let times = script.split_whitespace().map(profile::nanoseconds);
    let times = times.collect::<Result<Vec<_>>>()?;
    let is_inside = times.iter().all(|time| during.contains(time));
    ensure!(times.len() > 5 && is_inside, "{times:?} for {during:?}");

    record(&["--graph", "vfs_write"])?;
    let timeline = profile::run("pmuclock export --text trace.dat")?;
    ensure!(timeline.contains(" pmu_instructions="), "{timeline:.2000}");
    Ok(())
}
