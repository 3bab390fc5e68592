// SPDX-License-Identifier: GPL-2.0

//! Measures what the tracer costs on each CPU, in the recording's own buffer and with its settings.

use super::{
    counts::Counters,
    instance::{Instance, Pipe},
    setup::Buffers,
};
use crate::{cpus, sysroot};
use anyhow::{Context, Result};
use pmuclock_analysis::overhead::{called_in_switches, Calibration, FUNCTIONS};
use pmuclock_formats::tracedat::{graph::Layout, Measurement, Symbols};
use std::{fs::File, hint::black_box, io::Write, thread, time::Duration};

const TRIGGER: &str = "/proc/pmuclock/calibrate";
/// The measurement is made in sets of this many batches, and the buffer is read after each batch.
const BATCHES: usize = 64;
/// A batch has so few rounds that its events fit even a very small buffer.
const ROUNDS: usize = 4;
/// A CPU gets further sets while its figures vary, up to this limit.
const MOST_SETS: usize = 16;
/// On a machine with many CPUs, this limit on all their sets together applies first.
const ALL_SETS: usize = 256;
/// How many times to sleep, in order to see some context switches.
const NAPS: usize = 8;
/// Reading this many bytes empties the first-level cache of any CPU.
const SWEEP: usize = 128 << 10;

/// Whether the module has the functions for it. An older one may still be loaded.
pub fn is_possible() -> bool {
    sysroot::path(TRIGGER).exists()
}

/// Gives each CPU's cost on the clock, followed by that in each counted event, as far as they are
/// known. `events` must be switched off, with function_graph as its tracer. Afterwards
/// it is off and empty, and its pid filter names only a thread that has ended.
pub fn run(
    Buffers {
        events, counters, ..
    }: &Buffers,
    pipes: &[Pipe],
    layout: &Layout,
    symbols: &Symbols,
) -> Result<Vec<(u32, Vec<Measurement>)>> {
    let addresses = FUNCTIONS.map(|name| symbols.address(name).unwrap_or_default());
    let measure = || {
        events.write("set_ftrace_pid", &super::thread_id().to_string())?;
        events.write("tracing_on", "1")?;
        let quiet = cpus::isolated();
        let sets = (ALL_SETS / pipes.len().max(1)).clamp(1, MOST_SETS);
        let mut all = Vec::new();
        for pipe in pipes {
            // The move fails if the CPU is offline, or outside this process's cpuset.
            let cpu = pipe.cpu as usize;
            if !quiet.contains(&cpu) && cpus::move_to(cpu).is_ok() {
                let calibration = Calibration::new(layout, addresses);
                all.push((pipe.cpu, on_this_cpu(pipe, counters, calibration, sets)?));
            }
        }
        Ok(all)
    };
    let all = super::in_thread(measure);
    events.write("tracing_on", "0")?;
    counters.empty();
    events.empty().and(all)
}

/// Finds the functions that run in the middle of a context switch (see [`called_in_switches`]).
/// `events` must be set up as for [`run`], and have no pid filter.
pub fn watch_switches(events: &Instance, pipes: &[Pipe], layout: &Layout) -> Result<Vec<u64>> {
    events.write("tracing_on", "1")?;
    (0..NAPS).for_each(|_| thread::sleep(Duration::from_micros(100)));
    events.write("tracing_on", "0")?;
    let (mut block, mut found) = (vec![0; 256 * events.page_size()], Vec::new());
    for pipe in pipes {
        let pages = pipe.read(&mut block)?.chunks(pipe.page_size);
        found.extend(called_in_switches(layout, pages)?);
    }
    events.empty().map(|()| found)
}

fn on_this_cpu(
    pipe: &Pipe,
    counters: &Counters,
    mut calibration: Calibration,
    sets: usize,
) -> Result<Vec<Measurement>> {
    let trigger = File::options().write(true).open(sysroot::path(TRIGGER));
    let mut trigger = trigger.with_context(|| format!("cannot open {TRIGGER}"))?;
    let (mut block, other) = (vec![0; 64 * pipe.page_size], vec![1u8; SWEEP]);
    let measure = |calibration: &Calibration| {
        let events = (0..counters.names.len()).map(|event| calibration.measure_event(event));
        Vec::from_iter([calibration.measure()].into_iter().chain(events))
    };
    counters.empty();
    for batch in 1..=sets * BATCHES {
        for round in 0..ROUNDS {
            // Every other round starts with a cold cache, as some of the subject's calls will.
            if round % 2 == 0 {
                black_box(black_box(&other).iter().step_by(64).fold(0, |a, b| a ^ b));
            }
            trigger.write_all(b"\n")?;
        }
        for page in pipe.read(&mut block)?.chunks(pipe.page_size) {
            calibration.add_page(page)?;
        }
        calibration.add_counts(&counters.take(pipe.cpu));
        let is_settled = || {
            measure(&calibration)
                .iter()
                .all(|it| matches!(it, Some((_, false))))
        };
        if batch % BATCHES == 0 && is_settled() {
            break;
        }
    }
    let known = measure(&calibration).into_iter().map_while(|it| it);
    Ok(known.map(|(measurement, _)| measurement).collect())
}
