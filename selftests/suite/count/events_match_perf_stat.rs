// SPDX-License-Identifier: GPL-2.0

//! Each event of `record --count` is within 5% of what `perf stat` counts in the untraced program,
//! though tracing multiplies its work, and so is the clock `pmu_instructions`. trace-cmd reads the file.

use testlib::{
    prelude::*,
    profile, stat,
    trace::{self, Report, WORK},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Program("perf"), Need::Icount])
    .timeout(600)
    .disruptive();

fn run() -> Result<()> {
    cpu::pin(cpu::first())?;
    let dd = |count| format!("dd if=/dev/urandom of=/dev/null bs=64k count={count} status=none");
    // The difference leaves out the program's start, and is then nearly all in one function.
    let [_, idle, busy] = [0, 0, 8].map(|count| stat::of(&dd(count)));
    let truth = Vec::from_iter(busy?.iter().zip(idle?).map(|(busy, idle)| busy - idle));
    // On `pmu_instructions`, the clocks and the events take all six of an AMD CPU's counters.
    pmu::stop_watchdog()?;
    module::load()?;

    // A flight recorder cannot count, and other CPUs' work would be counted here under -icount, so
    // the recorder shares this CPU. Its threads then preempt the calls.
    for (file, options) in [
        ("cycles.dat", format!("--count {}", stat::list())),
        (
            "instructions.dat",
            format!("--clock pmu_instructions --count cycles,{}", stat::list()),
        ),
    ] {
        let options = format!("-o {file} --graph {WORK} --no-fold {options}");
        profile::run(&format!("pmuclock record {options} -- {}", dd(8)))?;
        let report = Report::of(file)?;
        stat::expect_totals(&report, WORK, &truth)?;
        let row = report.row(WORK)?;
        let slowed = row["gross_total_instructions"] > 2 * row["total_instructions"];
        let disturbed = row["switches"] > 0;
        ensure!(slowed && disturbed, "the test is too easy: {row:?}");
    }
    trace::expect_same_reading("cycles.dat")
}
