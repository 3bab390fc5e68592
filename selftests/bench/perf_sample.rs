// SPDX-License-Identifier: GPL-2.0

//! A sample of the tracepoint `task_rename`, which a thread can fire at will.
//!
//! perf has no `counter`, `x86-tsc` or `global` clock. Its floor is a sample of the same size
//! with no time in it, and its default clock is ftrace's `local`.

use crate::measure::{cost_with, target, Table};
use nix::{libc, sys::prctl};
use testlib::prelude::*;

const BATCH: u32 = 500;
const SAMPLE_SIZE: u64 = 32;

pub fn sample(attr: Attr) -> Result<f64> {
    let event = attr.on_thread()?;
    let mut ring = event.ring()?;
    let fire = || Ok(prctl::set_name(c"bench")?);
    cost_with(BATCH, fire, || {
        ensure!(
            ring.discard() == u64::from(BATCH) * SAMPLE_SIZE,
            "samples are missing"
        );
        Ok(())
    })
}

pub fn run() -> Result<()> {
    module::load()?;
    let attr = Attr::tracepoint("task/task_rename")?.period(1);
    let mut table = Table::new("per perf sample");
    table.row("no time", sample(attr.untimed())?);
    table.row("local", sample(attr)?);
    table.row("mono_raw", sample(attr.clock(libc::CLOCK_MONOTONIC_RAW))?);
    for name in [RAW, CYCLES] {
        let clock = Device::open(name)?;
        table.row(name, sample(attr.clock(clock.id()))?);
    }
    target(
        "pmu_cycles costs less than mono_raw",
        table.extra(CYCLES) < table.extra("mono_raw"),
    )
}
