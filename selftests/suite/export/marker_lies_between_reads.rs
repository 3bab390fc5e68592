// SPDX-License-Identifier: GPL-2.0

//! A marker that is written between two reads in user space lies between them in the export, in
//! cycles and in time. A profile of the same machine merges in, with its sample just before each.

use std::{env, io::Write};
use testlib::{clock::nanoseconds, export, prelude::*, profile, tracefs};

pub const TEST: Test = Test::new(run, profile::NEEDS)
    .and(&[Need::Program("trace-cmd")])
    .timeout(400);

const MARKERS: usize = 60;
/// No other write is of this size.
const SIZE: usize = 77;

/// Prints the cycles and the time before each marker, then after.
pub fn workload() -> Result<()> {
    let mut file = file::open_to_write(tracefs::path("trace_marker"))?;
    let (cycles, cpus) = (Device::open(CYCLES)?, cpu::online());
    for turn in 0..MARKERS {
        cpu::pin(cpus[turn / 3 % cpus.len()])?;
        wait::sleep(ms(turn as u64 % 2));
        let (text, before) = (format!("{turn:0SIZE$}"), (cycles.read()?, nanoseconds()));
        file.write_all(text.as_bytes())?;
        let after = (cycles.read()?, nanoseconds());
        println!("{} {} {} {}", before.0, before.1, after.0, after.1);
    }
    Ok(())
}

fn run() -> Result<()> {
    cpu::allow(&skew::load()?.cpus())?;
    let mut record = profile::record(
        "perf.data",
        &format!("-e syscalls:sys_enter_write --filter count=={SIZE}"),
    );
    record.args("pmuclock record -e sched:sched_switch -o trace.dat --".split(' '));
    let reads = process::output(record.arg(env::current_exe()?).arg("--workload=markers"))?;
    let mut lines = export::timeline("trace.dat perf.data")?;
    lines.retain(|line| line.kind == "marker" || line.kind == "sample");
    ensure!(
        lines.len() == 2 * MARKERS,
        "{} markers and samples",
        lines.len()
    );

    ensure!(reads.lines().count() == MARKERS, "it printed:\n{reads}");
    let mut worst = 0;
    for ((turn, pair), reads) in lines.chunks(2).enumerate().zip(reads.lines()) {
        let reads: Vec<u64> = reads.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        let in_turn = pair[0].kind == "sample" && pair[1].name.parse() == Ok(turn);
        ensure!(
            in_turn && pair[0].machine == pair[1].machine,
            "turn {turn}: {pair:?}"
        );
        for line in pair {
            let error = line.ns.abs_diff(line.ns.clamp(reads[1], reads[3]));
            let between = (reads[0]..=reads[2]).contains(&line.number(CYCLES)?);
            ensure!(
                between && error <= line.number("bound_ns")?,
                "{line:?} is not within {reads:?}"
            );
            worst = worst.max(error);
        }
    }
    note!("{MARKERS} markers lie between their reads of cycles, and within {worst} ns of those of time");
    Ok(())
}
