// SPDX-License-Identifier: GPL-2.0

//! How long a trace event takes on each clock.

use crate::{instance::Instance, journal::Journal};
use anyhow::{Context, Result};
use std::{fs::File, io::Write, time::Instant};

const EVENTS: u32 = 200;
const BATCHES: usize = 30;
/// The clocks take turns, so that a change in the CPU's speed favours none.
const TURNS: usize = 3;

/// Gives the nanoseconds of a raw marker on each of `clocks` that ftrace offers. Each is from the
/// quickest of many batches, which is the one that nothing interrupted.
pub fn of_trace_event<'a>(clocks: &[&'a str]) -> Result<Vec<(&'a str, f64)>> {
    let journal = Journal::open(None)?;
    let instance = Instance::create(&journal, "latency")?;
    let menu = instance.read("trace_clock")?;
    let is_offered = |clock: &&&str| menu.split([' ', '[', ']']).any(|word| word == **clock);
    let mut times = Vec::from_iter(clocks.iter().filter(is_offered).map(|&it| (it, f64::MAX)));
    let path = instance.path.join("trace_marker_raw");
    let mut marker = File::options().write(true).open(path)?;
    // The kernel copies a marker with faults off, so it must be in memory that has been touched.
    let payload = std::hint::black_box([0u8; 8]);
    for _ in 0..TURNS {
        for (clock, least) in &mut times {
            instance.write("trace_clock", clock)?;
            for _ in 0..BATCHES {
                let began = Instant::now();
                let written = (0..EVENTS).try_for_each(|_| marker.write_all(&payload));
                *least = least.min(began.elapsed().as_nanos() as f64 / f64::from(EVENTS));
                written.context("cannot write a marker")?;
            }
        }
    }
    Ok(times)
}
