// SPDX-License-Identifier: GPL-2.0

//! A call that sleeps, and goes on on another CPU, has as many of each event for each of its cycles as
//! `perf stat` finds that these CPUs do. The two CPUs' counts are far apart.

use testlib::{
    prelude::*,
    stat,
    trace::{self, Report},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Program("perf"), Need::Icount, Need::TwoCpus])
    .timeout(600)
    .disruptive();

const MOVES: u64 = 100;
const FUNCTION: &str = "sched_setaffinity";

fn run() -> Result<()> {
    cpu::pin(cpu::first())?;
    let rates = stat::of("true")?;
    module::load()?;
    let options = format!("--graph {FUNCTION} --no-fold --count {}", stat::list());
    trace::record("trace.dat", &options, || {
        wait::spin(ms(20));
        (0..MOVES / 2).try_for_each(|_| cpu::pin(cpu::last()).and(cpu::pin(cpu::first())))
    })?;
    let report = Report::of("trace.dat")?;
    let row = report.row(FUNCTION)?;
    ensure!(
        (row["calls"], row["migrations"]) == (MOVES, MOVES),
        "{row:?}"
    );
    let scale = row["total_cycles"] as f64 / rates[0];
    let truth = Vec::from_iter(rates.iter().map(|rate| rate * scale));
    stat::expect_totals(&report, FUNCTION, &truth)
}
