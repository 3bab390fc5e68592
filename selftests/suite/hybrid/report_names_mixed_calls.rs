// SPDX-License-Identifier: GPL-2.0

//! The report counts the calls that moved to another kind of core, and no others.

use testlib::{prelude::*, trace};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::TwoKindsOfCore])
    .timeout(600)
    .disruptive();

const FUNCTION: &str = "sched_setaffinity";

fn run() -> Result<()> {
    let (little, big) = (cpu::first(), cpu::last());
    cpu::pin(little)?;
    module::load()?;
    trace::record(
        "trace.dat",
        &format!("--graph {FUNCTION} --no-fold"),
        || {
            [little, big, big, little, little, big]
                .into_iter()
                .try_for_each(cpu::pin)
        },
    )?;
    let report = trace::json("trace.dat")?;
    let mut rows = report["functions"].as_array().into_iter().flatten();
    let row = rows
        .find(|row| row["function"] == FUNCTION)
        .context("no row")?;
    ensure!(row["calls"] == 6 && row["mixed_core_calls"] == 3, "{row}");
    let warnings = report["warnings"].to_string();
    note!("{warnings}");
    ensure!(warnings.contains("more than one kind of core") && warnings.contains(FUNCTION));
    Ok(())
}
