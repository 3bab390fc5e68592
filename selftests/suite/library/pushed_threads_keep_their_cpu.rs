// SPDX-License-Identifier: GPL-2.0

//! Threads that are moved in mid-read get each raw value with its own CPU, and `pmu_cycles` in order.

use nix::unistd::{gettid, Pid};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::Barrier;
use testlib::library::{self, Reader};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const PUSHES: usize = 300;

/// Reads until `done`, and counts the migrations. The CPUs' counts are far apart, so a raw value
/// that came with the wrong CPU's number would make that CPU's values go backward.
fn read(cycles: &Reader, raw: &Reader, done: &AtomicBool) -> Result<u32> {
    let (mut last, mut last_raw) = (0, vec![0; cpu::last() + 1]);
    let (mut cpu, mut moves) = (0, 0);
    while !done.load(Relaxed) {
        let (now, reading) = (cycles.read()?, raw.read_with_cpu()?);
        let before = std::mem::replace(&mut last_raw[reading.cpu as usize], reading.value);
        ensure!(now >= last, "pmu_cycles went back from {last} to {now}");
        ensure!(reading.value >= before, "{reading:?} came after {before}");
        moves += u32::from(reading.cpu != cpu);
        (last, cpu) = (now, reading.cpu);
    }
    Ok(moves)
}

fn run() -> Result<()> {
    let cpus = skew::load()?.cpus();
    library::in_both_modes(|open| {
        let (cycles, raw) = (open(CYCLES)?, open(RAW)?);
        let (done, reader, ready) = (AtomicBool::new(false), AtomicI32::new(0), Barrier::new(2));
        let moves = cpu::on_each(&[cpus[0]; 2], |thread| {
            if thread == 0 {
                reader.store(gettid().as_raw(), Relaxed);
                ready.wait();
                return read(&cycles, &raw, &done);
            }
            ready.wait();
            for push in 0..PUSHES {
                cpu::confine(Pid::from_raw(reader.load(Relaxed)), &[cpus[push % 2]])?;
                wait::sleep(ms(1));
            }
            done.store(true, Relaxed);
            Ok(0)
        })?[0];
        note!("the reader saw {moves} migrations");
        ensure!(moves > 20, "too few to show anything");
        Ok(())
    })
}
