// SPDX-License-Identifier: GPL-2.0

//! Stock `perf stat`, which the events of `record --count` are held against.

use crate::{file, profile::run, trace};
use anyhow::{ensure, Context, Result};

/// Events that the lab's CPUs count at different rates, each with its name in a report. They are
/// named in each of perf's ways. QEMU's arm64 CPUs have only the first.
pub const EVENTS: &[(&str, &str)] = match cfg!(target_arch = "x86_64") {
    true => &[
        ("instructions", "instructions"),
        ("cache-misses", "cache_misses"),
        ("cpu/branch-misses/", "cpu_branch_misses"),
        ("r77", "r77"),
    ],
    false => &[("instructions", "instructions")],
};

/// [`EVENTS`], as `--count` takes them.
pub fn list() -> String {
    Vec::from_iter(EVENTS.iter().map(|event| event.0)).join(",")
}

/// The cycles of `command`, and then its count of each of [`EVENTS`]. Call it before the module is
/// loaded, so that there are enough counters.
pub fn of(command: &str) -> Result<Vec<f64>> {
    run(&format!(
        "perf stat -x ; -o stat -e cycles,{} -- {command}",
        list()
    ))?;
    let text = file::read("stat")?;
    let count = |line: &str| line.split(';').next()?.parse().ok();
    let counts = Vec::from_iter(text.lines().filter_map(count));
    ensure!(counts.len() == 1 + EVENTS.len(), "perf stat said {text}");
    Ok(counts)
}

/// Expects a function's total of each event to be within 5% of `truth`'s, which is as [`of`] gives it.
pub fn expect_totals(report: &trace::Report, function: &str, truth: &[f64]) -> Result<()> {
    let row = report.row(function)?;
    let names = ["cycles"].into_iter().chain(EVENTS.iter().map(|it| it.1));
    for (name, truth) in names.zip(truth) {
        let total = row.get(&*format!("total_{name}"));
        let off = *total.with_context(|| format!("no {name} in {row:?}"))? as f64 / truth - 1.0;
        crate::note!("{function}: {:+.2}% of {truth:.0} {name}", 100.0 * off);
        ensure!(off.abs() < 0.05, "not within 5%: {row:?}");
    }
    ensure!(report.warnings.is_empty(), "{}", report.warnings);
    Ok(())
}
