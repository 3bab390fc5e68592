// SPDX-License-Identifier: GPL-2.0

//! The literal `perf record -k pmu_cycles` loses no more symbols than `-k mono`, on a workload that
//! threads, forks, execs and migrates. The raw clock, as the control, loses more.

use std::{env, os::unix::fs::symlink};
use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(600);

/// Counts the samples in user space that perf cannot place in any file.
fn lost(options: &str) -> Result<usize> {
    let mut record = process::command(&format!("./perf record {options} --"));
    process::run(record.arg(env::current_exe()?).arg("--workload=parent"))?;
    let script = profile::run("./perf script -F ip,dso")?;
    let mut user = Vec::from_iter(script.lines());
    // A kernel address has sixteen digits.
    user.retain(|line| line.trim().find(' ') < Some(16));
    let lost = user
        .iter()
        .filter(|line| line.ends_with("([unknown])"))
        .count();
    note!(
        "{options}: {lost} of {} user samples lost their symbols",
        user.len()
    );
    ensure!(user.len() >= 20, "too few samples to tell");
    Ok(lost)
}

fn run() -> Result<()> {
    // The link that `make install` makes.
    symlink(process::find("pmuclock").context("no pmuclock")?, "perf")?;
    skew::load()?;
    let cycles = lost("-k pmu_cycles")?;
    // These options only save time.
    let mono = lost("-k mono -B -N --no-bpf-event")?;
    let raw = lost("-k pmu_cycles_raw -B -N --no-bpf-event")?;
    ensure!(cycles <= mono, "pmu_cycles lost more than mono");
    ensure!(raw > mono, "the control lost no more than mono");
    Ok(())
}
