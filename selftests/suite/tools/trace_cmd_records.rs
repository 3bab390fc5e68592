// SPDX-License-Identifier: GPL-2.0

//! `trace-cmd record -C pmu_cycles` stamps with the clock. It clears the top-level trace buffer.

use testlib::{
    prelude::*,
    profile,
    sampling::expect_within,
    tracefs::{self, printed_stamp, ROOT},
};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Program("trace-cmd")]).disruptive();

fn run() -> Result<()> {
    tracefs::undo_trace_cmd()?;
    module::load()?;
    cpu::pin(cpu::last())?;
    let clock = Device::open(CYCLES)?;
    let before = clock.read()?;
    let record = "trace-cmd record -C pmu_cycles -e sched:sched_process_exec sh -c";
    let mark = format!("echo here > {ROOT}/trace_marker");
    process::output(process::command(record).arg(mark))?;
    let after = clock.read()?;
    let stamp = printed_stamp(&profile::run("trace-cmd report")?, "here")?;
    expect_within(before, &[stamp], after)
}
