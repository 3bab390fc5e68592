// SPDX-License-Identifier: GPL-2.0

//! A file of plain `trace-cmd record -C pmu_cycles` is reported on, with what it lacks. It clears
//! the top-level trace buffer.

use testlib::{
    prelude::*,
    profile,
    trace::{self, Report},
    tracefs,
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600).disruptive();

fn run() -> Result<()> {
    tracefs::undo_trace_cmd()?;
    module::load()?;
    profile::run(
        "trace-cmd record --file-version 6 -C pmu_cycles -p function_graph -g read_zero \
         -e sched_switch -F dd if=/dev/zero of=/dev/null bs=1 count=123",
    )?;
    trace::expect_same_reading("trace.dat")?;
    let report = Report::of("trace.dat")?;
    let row = report.row("read_zero")?;
    ensure!(row["calls"] == 123 && row["min_cycles"] > 0, "{row:?}");
    report.expect_only_warning("no sync records")
}
