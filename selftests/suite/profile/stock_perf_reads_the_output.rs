// SPDX-License-Identifier: GPL-2.0

//! perf finds the same samples after conversion, in order, and at the right time of day.

use std::{env, process::Command, time::UNIX_EPOCH};
use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(240);

fn run() -> Result<()> {
    skew::load()?;
    let start = UNIX_EPOCH.elapsed()?.as_secs();
    let mut record = profile::record("cycles.data", "-a -g -m 16 -F 1000");
    process::output(record.arg(env::current_exe()?).arg("--workload=parent"))?;
    let end = UNIX_EPOCH.elapsed()?.as_secs();
    profile::convert("cycles.data -o mono.data")?;

    let samples = |file| {
        let text = profile::run(&format!("perf script -i {file} -G -F tid,cpu,period,ip"))?;
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        lines.sort();
        anyhow::Ok(lines)
    };
    let before = samples("cycles.data")?;
    ensure!(
        before.len() > 50 && before == samples("mono.data")?,
        "the {} samples changed",
        before.len()
    );

    let mut report = process::command("perf report -i mono.data --stdio --header -g none -s dso");
    let (_, text, errors) = process::capture(&mut report)?;
    ensure!(
        text.contains("# clockid: monotonic (1)") && text.contains("pmuclock-selftest"),
        "{text}{errors}"
    );
    ensure!(
        !errors.contains("out of order") && !text.contains("clockid = -"),
        "{text}{errors}"
    );

    let days = profile::run("env TZ=UTC perf script -i mono.data -F tod")?;
    for day in [days.lines().next(), days.lines().last()] {
        let day = day.context("no time of day")?.trim();
        let day = day.split('.').next().unwrap_or_default();
        let seconds = process::output(Command::new("date").args(["-u", "+%s", "-d", day]))?;
        ensure!(
            (start..=end).contains(&seconds.trim().parse()?),
            "{day} is not in {start}..={end}"
        );
    }
    Ok(())
}
