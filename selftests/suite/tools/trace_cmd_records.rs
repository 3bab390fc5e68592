// SPDX-License-Identifier: GPL-2.0

//! `trace-cmd record -C pmu_cycles` stamps with the clock. It clears the top-level trace buffer.

use crate::Test;
use std::process::Command;
use testlib::prelude::*;
use testlib::tracefs::{printed_stamp, ROOT};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Program("trace-cmd")]).disruptive();

fn run() -> Result<()> {
    undo::keep(&format!("{ROOT}/tracing_on"))?;
    undo::keep(&format!("{ROOT}/trace_clock"))?;
    module::load()?;
    cpu::pin(cpu::last())?;
    let clock = Device::open(CYCLES)?;
    let before = clock.read()?;
    let record = [
        "record",
        "-C",
        CYCLES,
        "-e",
        "sched:sched_process_exec",
        "sh",
        "-c",
    ];
    let mark = format!("echo here > {ROOT}/trace_marker");
    process::output(Command::new("trace-cmd").args(record).arg(mark))?;
    let after = clock.read()?;
    let report = process::output(Command::new("trace-cmd").arg("report"))?;
    let stamp = printed_stamp(&report, "here")?;
    ensure!(
        (before..=after).contains(&stamp),
        "{stamp} is not in {before}..{after}"
    );
    Ok(())
}
