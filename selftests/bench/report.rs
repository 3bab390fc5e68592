// SPDX-License-Identifier: GPL-2.0

//! `pmuclock report` beside `trace-cmd report --profile`, and on ten times the events.

use crate::measure::{self, Table};
use nix::sys::resource::{getrusage, UsageWho};
use testlib::{clock::nanoseconds, prelude::*, profile, tracefs::ROOT};

const MEMORY_LIMIT_KB: i64 = 300_000;

fn time(line: &str) -> Result<f64> {
    let start = nanoseconds();
    profile::run(line)?;
    Ok((nanoseconds() - start) as f64)
}

/// Records at least `events` events, and gives their number. They go to the top instance, since
/// `--profile` reads no other.
fn record(file: &str, events: u64) -> Result<u64> {
    let bytes = events / 40;
    profile::run(&format!(
        "trace-cmd record -C pmu_cycles -p function_graph -g vfs_* -e sched_switch -b 65536 \
         -o {file} -F dd if=/dev/zero of=copy bs=1 count={bytes}"
    ))?;
    let json = profile::run(&format!("pmuclock report --json {file}"))?;
    let count = json
        .split("\"events\": ")
        .nth(1)
        .and_then(|rest| rest.split(',').next());
    Ok(count.context("the report counts no events")?.parse()?)
}

pub fn run() -> Result<()> {
    undo::keep(&format!("{ROOT}/tracing_on"))?;
    undo::keep(&format!("{ROOT}/trace_clock"))?;
    module::load()?;
    let emulated = std::env::var_os("PMUCLOCK_EMULATED").is_some();
    let most = if emulated { 1_000_000 } else { 10_000_000 };
    let mut costs = Vec::new();
    for (file, events) in [("small", most / 10), ("large", most)] {
        let events = record(file, events)? as f64;
        let (theirs, ours) = ("trace-cmd report --profile", "pmuclock report");
        // In a process of its own, whose children's peak is then this command's alone.
        Child::fork(|| {
            time(&format!("{ours} {file}"))?;
            let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss();
            println!("\npeak memory of {ours}: {peak} kB");
            ensure!(peak < MEMORY_LIMIT_KB, "target missed: under 300 MB");
            Ok(())
        })?
        .join()?;
        let mut table = Table::new(&format!("per event, of {events}"));
        table.row(theirs, time(&format!("{theirs} -i {file}"))? / events);
        costs.push(time(&format!("{ours} {file}"))? / events);
        table.row(ours, costs[costs.len() - 1]);
        if file == "large" {
            measure::target("twice as fast as trace-cmd", table.percent(ours) < -50.0)?;
        }
    }
    measure::target("in proportion to the file", costs[1] < 1.1 * costs[0])
}
