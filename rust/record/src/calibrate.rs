// SPDX-License-Identifier: GPL-2.0

//! Measures what the tracer costs on each CPU, in the recording's own buffer and with its settings.

use super::instance::{Instance, Pipe};
use crate::{cpus, sysroot};
use anyhow::{anyhow, Context, Result};
use pmuclock_analysis::overhead::{called_in_switches, Calibration, FUNCTIONS};
use pmuclock_formats::tracedat::{graph::Layout, Measurement, Symbols};
use std::{fs::File, hint::black_box, io::Write, thread, time::Duration};

const TRIGGER: &str = "/proc/pmuclock/calibrate";
/// The rounds of a batch fit the smallest buffer that is of any use.
const BATCHES: usize = 64;
const ROUNDS: usize = 4;
/// A CPU gets more sets of batches while its figures vary: so many at most, and so many in all.
const MOST_SETS: usize = 16;
const ALL_SETS: usize = 256;
const NAPS: usize = 8;
/// More than any CPU's first cache holds.
const SWEEP: usize = 128 << 10;

/// Whether the module has the functions for it. An older one may still be loaded.
pub fn is_possible() -> bool {
    sysroot::path(TRIGGER).exists()
}

/// `events` must be off, with function_graph set up. It is left so, and empty, with a filter of
/// tasks that lets none through.
pub fn run(
    events: &Instance,
    pipes: &[Pipe],
    layout: &Layout,
    symbols: &Symbols,
) -> Result<Vec<(u32, Measurement)>> {
    let addresses = FUNCTIONS.map(|name| symbols.address(name).unwrap_or_default());
    let measure = || {
        events.write("set_ftrace_pid", &super::thread_id().to_string())?;
        events.write("tracing_on", "1")?;
        let quiet = cpus::isolated();
        let (mut all, sets) = (
            Vec::new(),
            (ALL_SETS / pipes.len().max(1)).clamp(1, MOST_SETS),
        );
        for pipe in pipes
            .iter()
            .filter(|pipe| !quiet.contains(&(pipe.cpu as usize)))
        {
            // It is offline, or outside this process's cpuset.
            if cpus::move_to(pipe.cpu as usize).is_ok() {
                let measurement = on_this_cpu(pipe, Calibration::new(layout, addresses), sets)?;
                all.extend(measurement.map(|measurement| (pipe.cpu, measurement)));
            }
        }
        Ok(all)
    };
    // A thread of its own leaves this one's CPUs as they are, for the command to inherit.
    let all = thread::scope(|scope| scope.spawn(measure).join());
    events.write("tracing_on", "0")?;
    File::create(events.path.join("trace")).context("cannot empty the buffer")?;
    all.map_err(|_| anyhow!("a thread panicked"))?
}

/// The functions of [`called_in_switches`]. `events` must be as for [`run`], and filter no tasks.
pub fn watch_switches(events: &Instance, pipes: &[Pipe], layout: &Layout) -> Result<Vec<u64>> {
    events.write("tracing_on", "1")?;
    (0..NAPS).for_each(|_| thread::sleep(Duration::from_micros(100)));
    events.write("tracing_on", "0")?;
    let (mut block, mut found) = (vec![0; 256 * events.page_size()], Vec::new());
    for pipe in pipes {
        found.extend(called_in_switches(
            layout,
            pipe.read(&mut block)?.chunks(pipe.page_size),
        )?);
    }
    File::create(events.path.join("trace")).context("cannot empty the buffer")?;
    Ok(found)
}

fn on_this_cpu(
    pipe: &Pipe,
    mut calibration: Calibration,
    sets: usize,
) -> Result<Option<Measurement>> {
    let trigger = File::options().write(true).open(sysroot::path(TRIGGER));
    let mut trigger = trigger.with_context(|| format!("cannot open {TRIGGER}"))?;
    let (mut block, other) = (vec![0; 64 * pipe.page_size], vec![1u8; SWEEP]);
    for batch in 1..=sets * BATCHES {
        for round in 0..ROUNDS {
            if round % 2 == 0 {
                black_box(black_box(&other).iter().step_by(64).fold(0, |a, b| a ^ b));
            }
            trigger.write_all(b"\n")?;
        }
        for page in pipe.read(&mut block)?.chunks(pipe.page_size) {
            calibration.add_page(page)?;
        }
        if batch % BATCHES == 0
            && calibration
                .measure()
                .is_some_and(|(_, unsettled)| !unsettled)
        {
            break;
        }
    }
    Ok(calibration.measure().map(|(measurement, _)| measurement))
}
