// SPDX-License-Identifier: GPL-2.0

//! `pmuclock report` beside `trace-cmd report --profile`.

use crate::measure::{self, time, Table};
use testlib::{prelude::*, profile, trace, tracefs};

/// Records at least `events` events, and gives their number. They go to the top instance, since
/// `--profile` reads no other.
fn record(file: &str, events: u64) -> Result<u64> {
    let bytes = events / 40;
    profile::run(&format!(
        "trace-cmd record -C pmu_cycles -p function_graph -g vfs_* -e sched_switch -b 65536 \
         -o {file} -F dd if=/dev/zero of=copy bs=1 count={bytes}"
    ))?;
    let count = trace::json(file)?["events"].as_u64();
    count.context("the report counts no events")
}

pub fn run() -> Result<()> {
    tracefs::undo_trace_cmd()?;
    module::load()?;
    let emulated = std::env::var_os("PMUCLOCK_EMULATED").is_some();
    let events = record("trace.dat", if emulated { 1_000_000 } else { 10_000_000 })? as f64;
    let mut table = Table::new(&format!("per event, of {events}"));
    let (theirs, ours) = ("trace-cmd report --profile", "pmuclock report");
    for command in [theirs, ours] {
        table.row(command, time(command)? / events);
    }
    measure::target("twice as fast as trace-cmd", table.percent(ours) < -50.0)
}
