// SPDX-License-Identifier: GPL-2.0

//! A default recording of each of six programs agrees with perf on the untraced program: in its
//! total, within 5% and within its stated error, and in eight of its top ten functions. That holds
//! with noise in the tracer's cost too. No call is left out, and the recording's own work has no
//! row. Tracing slows the program at most a quarter as much as it does with `--no-fold`.

use serde_json::Value;
use std::collections::HashSet;
use testlib::{
    prelude::*,
    programs::{self, Program},
    trace,
    truth::{Kernel, Truth},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount])
    .timeout(1800)
    .disruptive();

/// The most that a read of the clock costs in addition. A traced call reads it twice.
const NOISE: u64 = 300;

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    let (kernel, mut wrong) = (Kernel::read()?, Vec::new());
    for program in &programs::ALL {
        let truth = Truth::of(program, &kernel)?;
        let mut check = |result: Result<()>| {
            if let Err(error) = result {
                wrong.push(format!("{}: {error:#}", program.name));
            }
        };
        check(compare(program, &truth));
        if programs::thorough()?
            .iter()
            .all(|it| it.name != program.name)
        {
            continue;
        }
        check(slowdown(program));
        note!("with noise:");
        check(emulator::with_noise(NOISE, || compare(program, &truth)));
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

fn compare(program: &Program, truth: &Truth) -> Result<()> {
    trace::record("trace.dat", "", || (program.run)(program.turns))?;
    let report = trace::json("trace.dat")?;
    let number = |key: &str| report[key].as_f64().unwrap_or(f64::NAN);
    let list = |key: &str| report[key].as_array().into_iter().flatten();
    let (visible, unsure) = truth.visible();
    let (off, error) = (
        number("total_cycles") - visible,
        number("total_error_cycles"),
    );

    let folded = HashSet::from_iter(list("folded").filter_map(Value::as_str));
    let rows = Vec::from_iter(list("functions").filter_map(|row| {
        Some((
            row["function"].as_str()?,
            row["self_cycles"].as_f64()? / truth.cycles as f64,
        ))
    }));
    let ranking = truth.ranking(&folded);
    let (ours, theirs) = (
        &rows[..rows.len().min(10)],
        &ranking[..ranking.len().min(10)],
    );
    let agreed = theirs
        .iter()
        .filter(|it| ours.iter().any(|row| row.0 == it.0));
    let agreed = agreed.count();
    note!(
        "{}: {:+.2}% of {visible:.0} ± {unsure:.0} (of {}), stated error {:.2}%, {agreed} of the \
         top {} agree, {} folded, {:.1} times as slow",
        program.name,
        100.0 * off / visible,
        truth.cycles,
        100.0 * error / visible,
        theirs.len(),
        folded.len(),
        number("slowdown"),
    );
    ensure!(
        off.abs() <= 0.05 * visible,
        "not within 5%: {ours:.3?} for {theirs:.3?}"
    );
    ensure!(
        off.abs() <= error + unsure,
        "the truth is outside the error"
    );
    ensure!(error <= 0.1 * visible, "the error is over 10%");
    ensure!(theirs.len() > 2, "perf saw too few functions: {theirs:?}");
    ensure!(agreed + 2 >= theirs.len(), "{ours:.3?} for {theirs:.3?}");
    ensure!(
        report["whole"] == true && list("warnings").count() == 0,
        "{}",
        report["warnings"]
    );
    let is_own = |name: &str| name.starts_with("__traceiter") || name.starts_with("pmuclock");
    ensure!(
        !rows.iter().any(|row| is_own(row.0)),
        "its own work has a row"
    );
    Ok(())
}

/// By perf's count of this process's own cycles.
fn slowdown(program: &Program) -> Result<()> {
    let count = |turns: usize| {
        let counter = Attr::cycles().inherit().on_thread()?;
        (program.run)(turns)?;
        anyhow::Ok(counter.count()?.context("no counter")? as f64 / turns as f64)
    };
    let (untraced, mut added) = (count(program.turns)?, Vec::new());
    // Without folding, every turn costs the same.
    for (options, turns) in [("", program.turns), ("--no-fold", program.turns / 10)] {
        let mut traced = 0.0;
        trace::record("trace.dat", options, || {
            count(turns).map(|cycles| traced = cycles)
        })?;
        added.push(traced / untraced - 1.0);
    }
    note!(
        "tracing adds {:.1} times its cycles, and {:.1} times without folding",
        added[0],
        added[1]
    );
    ensure!(4.0 * added[0] <= added[1], "that is more than a quarter");
    Ok(())
}
