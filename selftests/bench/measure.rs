// SPDX-License-Identifier: GPL-2.0

//! Timing, tables and targets.

use nix::sys::resource::{getrusage, UsageWho};
use nix::sys::time::TimeValLike;
use std::{fs, sync::LazyLock};
use testlib::{clock::nanoseconds, prelude::*, profile};

static INSTRUCTIONS: LazyLock<bool> = LazyLock::new(emulator::counts_instructions);

pub fn unit() -> &'static str {
    if *INSTRUCTIONS {
        "instructions"
    } else {
        "nanoseconds"
    }
}

/// How long one run of a command takes.
pub fn time(line: &str) -> Result<f64> {
    let start = nanoseconds();
    profile::run(line)?;
    Ok((nanoseconds() - start) as f64)
}

pub struct Usage {
    pub nanoseconds: f64,
    pub peak_kb: f64,
}

/// What the commands that `work` runs use. It runs in a new process, so that no others count.
pub fn usage(work: impl Fn() -> Result<()>) -> Result<Usage> {
    let measure = || {
        work()?;
        let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let time = (used.user_time() + used.system_time()).num_nanoseconds();
        Ok(fs::write("usage", format!("[{time},{}]", used.max_rss()))?)
    };
    Child::fork(measure)?.join()?;
    let (nanoseconds, peak_kb) = serde_json::from_slice(&fs::read("usage")?)?;
    Ok(Usage {
        nanoseconds,
        peak_kb,
    })
}

/// The cost of one `operation`, as the lower quartile over batches of `size`.
///
/// A batch should be long enough to hide the timer's own cost, and well short of a tick, so that
/// most batches meet no interrupt.
pub fn cost(size: u32, operation: impl FnMut() -> Result<()>) -> Result<f64> {
    cost_with(size, operation, || Ok(()))
}

/// As [`cost`], but it calls `between` after each batch, and does not time that.
pub fn cost_with(
    size: u32,
    mut operation: impl FnMut() -> Result<()>,
    mut between: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let batches = if *INSTRUCTIONS { 12 } else { 300 };
    let mut times = Vec::new();
    for _ in 0..batches {
        let start = nanoseconds();
        (0..size).try_for_each(|_| operation())?;
        times.push(nanoseconds() - start);
        between()?;
    }
    times.sort_unstable();
    Ok(times[batches / 4] as f64 / f64::from(size))
}

/// Prints costs as they come, each beside the first.
pub struct Table(Vec<(&'static str, f64)>);

impl Table {
    pub fn new(title: &str) -> Self {
        println!(
            "\n{:<36} {:>9} {:>12}",
            format!("{} {title}", unit()),
            "total",
            "above first"
        );
        Self(Vec::new())
    }

    pub fn row(&mut self, name: &'static str, cost: f64) {
        self.0.push((name, cost));
        println!(
            "  {name:<34} {cost:>9.1} {:>12.1} {:>+7.2}%",
            self.extra(name),
            self.percent(name)
        );
    }

    /// What a row costs above the first.
    pub fn extra(&self, name: &str) -> f64 {
        let row = self.0.iter().find(|row| row.0 == name);
        row.expect("the row was measured").1 - self.0[0].1
    }

    pub fn percent(&self, name: &str) -> f64 {
        100.0 * self.extra(name) / self.0[0].1
    }
}

/// Fails on a missed target, but only when counting instructions: times are too noisy to judge.
pub fn target(what: &str, met: bool) -> Result<()> {
    if *INSTRUCTIONS {
        ensure!(met, "target missed: {what}");
        println!("  target met: {what}");
    }
    Ok(())
}
