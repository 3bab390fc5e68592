// SPDX-License-Identifier: GPL-2.0

//! A write to `trace_marker_raw`, which reads the instance's clock once.

use crate::measure::{cost, cost_with, target, Table};
use std::io::Write;
use testlib::prelude::*;
use testlib::rings::{self, Rings};

/// `counter` is an atomic increment, and so the floor.
const CLOCKS: [&str; 7] = [
    "counter", "x86-tsc", "local", "global", "mono_raw", RAW, CYCLES,
];
/// So few events take a tenth of a tick, and most batches of them meet no timer at all.
const BATCH: u32 = 250;
const FURTHER: [&str; 4] = [
    "pmu_cycles and one event",
    "and two",
    "and three",
    "and four",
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
        table.row(clock, cost(BATCH, || Ok(marker.write_all(&blank())?))?);
    }
    let limit = table.extra("mono_raw");
    target(
        "pmu_cycles costs less than mono_raw",
        table.extra(CYCLES) < limit,
    )?;
    if !pmu::counts_instructions() {
        return Ok(());
    }

    instance.select(INSTRUCTIONS)?;
    table.row(
        INSTRUCTIONS,
        cost(BATCH, || Ok(marker.write_all(&blank())?))?,
    );
    instance.select(CYCLES)?;
    status::wait_for("pmu_instructions.state", "idle")?;
    let (cpu, events) = (cpu::current()?, rings::four_events());
    cpu::pin(cpu)?;
    for (count, name) in (1..).zip(FURTHER) {
        let mut rings = Rings::start(&rings::request(0, &events[..count]))?;
        instance.select("pmu_cycles+counts")?;
        let drain = || {
            ensure!(
                rings.take(cpu).len() >= BATCH as usize,
                "records are missing"
            );
            Ok(())
        };
        table.row(
            name,
            cost_with(BATCH, || Ok(marker.write_all(&blank())?), drain)?,
        );
    }
    target(
        "pmu_instructions costs what pmu_cycles does",
        table.extra(INSTRUCTIONS) < table.extra(CYCLES) + 0.5,
    )?;
    let rows = [&[CYCLES][..], &FURTHER].concat();
    let is_cheap = |pair: &[&str]| table.extra(pair[1]) - table.extra(pair[0]) < 30.5;
    target("each event adds at most 30", rows.windows(2).all(is_cheap))
}
