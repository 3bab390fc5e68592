// SPDX-License-Identifier: GPL-2.0

//! A write to `trace_marker_raw`, which reads the instance's clock once.

use crate::measure::{cost, target, Table};
use std::io::Write;
use testlib::prelude::*;

/// `counter` is an atomic increment, and so the floor.
const CLOCKS: [&str; 7] = [
    "counter", "x86-tsc", "local", "global", "mono_raw", RAW, CYCLES,
];

pub fn run() -> Result<()> {
    module::load()?;
    let instance = Instance::new()?;
    let mut marker = instance.raw_marker()?;
    let mut table = Table::new("per trace event");
    for clock in CLOCKS {
        if clock == "x86-tsc" && !instance.offers(clock)? {
            continue;
        }
        instance.select(clock)?;
        table.row(clock, cost(1000, || Ok(marker.write_all(&[0; 8])?))?);
    }
    target(
        "pmu_cycles costs less than mono_raw",
        table.extra(CYCLES) < table.extra("mono_raw"),
    )
}
