// SPDX-License-Identifier: GPL-2.0

//! However often a flight recorder has wrapped, it keeps the latest events, and each of their
//! stamps converts to a time within the recording.

use nix::time::ClockId;
use pmuclock_analysis::timeline::Converter;
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::{Item, TraceDat};
use std::collections::HashMap;
use testlib::{
    clock,
    prelude::*,
    trace::{self, work, Recorder, Report, WORK},
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600).disruptive();

const CALLS: u64 = 3000;

fn run() -> Result<()> {
    module::load()?;
    let options = format!("--graph {WORK} --flight-recorder --buffer-kb 32 --sync-buffer-kb 64");
    let recorder = Recorder::of_self(&options)?;
    let (cpus, mut halfway) = (cpu::online(), 0);
    for call in 0..CALLS {
        if call % 5 == 0 {
            cpu::pin(cpus[call as usize / 5 % cpus.len()])?;
            wait::sleep(ms(1));
        }
        if call == CALLS / 2 {
            halfway = clock::read(ClockId::CLOCK_MONOTONIC)?;
        }
        work(&mut [0; 64])?;
    }
    recorder.stop()?;
    let end = clock::read(ClockId::CLOCK_MONOTONIC)?;

    let trace = TraceDat::open("trace.dat".as_ref())?;
    let (buffer, mut converters) = (trace.event_buffers()[0], HashMap::new());
    for cpu in trace.buffers[buffer].cpus() {
        let converter = Converter::new(Timebase::CYCLES, Timebase::Mono);
        converters.insert(cpu, (converter, trace.sync_records(buffer, cpu)?));
    }
    let mut events = trace.events_of(&[buffer])?;
    while let Some(item) = events.next()? {
        let Item::Event(event) = item else { continue };
        let (converter, records) = converters.get_mut(&event.cpu).context("an unknown CPU")?;
        converter.read_past(event.stamp, || records.next())?;
        let time = converter.convert(event.stamp)?.ns;
        ensure!(
            (halfway..end).contains(&time),
            "{time} is not in {halfway}..{end}"
        );
    }
    trace::expect_same_reading("trace.dat")?;

    let report = Report::of("trace.dat")?;
    let calls = report.row(WORK)?["calls"];
    note!("{calls} of {CALLS} calls are kept");
    ensure!((10..CALLS / 4).contains(&calls), "it did not wrap");
    report.expect_only_warning("flight recorder")
}
