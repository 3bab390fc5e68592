// SPDX-License-Identifier: GPL-2.0

//! Two processes on one CPU pass a byte back and forth through pipes.
//!
//! Each pass is a write, a wake-up, a context switch and a read.

use crate::measure::{cost, target, Table};
use nix::libc;
use std::io::{Read, Write};
use testlib::{library, prelude::*};

const UNUSED: &str = "loaded, unused";
const IN_USE: &str = "pmu_cycles in use";
const ANOTHER: &str = "another process reads directly";
const OWN: &str = "one of the two reads directly";

/// Some pairs of processes take a percent more than others, so this is the least of several.
fn pass() -> Result<f64> {
    // Perf keeps its own hooks in the scheduler for a second after the last event of any task has gone.
    wait::sleep(ms(1500));
    (0..8).try_fold(f64::MAX, |least, _| Ok(least.min(pass_of_a_pair()?)))
}

fn pass_of_a_pair() -> Result<f64> {
    let (mut their_ear, mut our_mouth) = process::pipe()?;
    let (mut our_ear, mut their_mouth) = process::pipe()?;
    let echo = Child::repeat(|| {
        their_ear.read_exact(&mut [0])?;
        Ok(their_mouth.write_all(&[0])?)
    })?;
    let round_trip = || {
        our_mouth.write_all(&[0])?;
        Ok(our_ear.read_exact(&mut [0])?)
    };
    let round_trip = cost(50, round_trip)?;
    echo.kill()?;
    Ok(round_trip / 2.0)
}

pub fn run() -> Result<()> {
    // Under the default policy a wake-up may or may not preempt the waker, and the two paths differ
    // by a tenth. `SCHED_BATCH` is the same scheduler, but never preempts.
    cpu::set_policy(libc::SCHED_BATCH, 0)?;
    // To warm up.
    pass()?;
    let mut table = Table::new("per context switch");
    table.row("unloaded", pass()?);
    module::load()?;
    table.row(UNUSED, pass()?);
    let clock = Device::open(CYCLES)?;
    status::expect("ordering", "on")?;
    table.row(IN_USE, pass()?);
    let (mut ready, mut tell) = process::pipe()?;
    let another = Child::fork(|| {
        let _reader = library::direct(CYCLES)?;
        tell.write_all(&[0])?;
        loop {
            wait::sleep(ms(100_000));
        }
    })?;
    ready.read_exact(&mut [0])?;
    table.row(ANOTHER, pass()?);
    another.kill()?;
    let reader = library::direct(CYCLES)?;
    table.row(OWN, pass()?);
    drop((clock, reader));
    module::unload()?;
    table.row("unloaded again (the noise)", pass()?);
    target("under 1% more when unused", table.percent(UNUSED) < 1.0)?;
    target("under 3% more when in use", table.percent(IN_USE) < 3.0)?;
    // An older kernel has the module hook two functions at each switch instead.
    let has_tracepoint = file::read("/proc/kallsyms")?.contains("sched_exit_tp");
    if cfg!(target_arch = "x86_64") && has_tracepoint {
        target(
            "under 5% more for a direct reader",
            table.percent(OWN) < 5.0,
        )?;
    }
    Ok(())
}
