// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record --perf`, `pmuclock convert`, and stock perf on their files.

use crate::{file, need::Need, process, tracefs};
use anyhow::{ensure, Context, Result};
use std::process::{Command, Stdio};

pub const NEEDS: &[Need] = &[
    Need::Pmu,
    Need::TwoCpus,
    Need::Program("pmuclock"),
    Need::Program("perf"),
];

/// Records to the file `output`; add the workload. The options added here only save time.
pub fn record(output: &str, options: &str) -> Command {
    let mut command = Command::new("pmuclock");
    let options = format!("--perf=-B -N --no-bpf-event {options}");
    command.args(["record", &options, "-o", output, "--"]);
    command
}

/// Runs a line of words, and gives its output.
pub fn run(line: &str) -> Result<String> {
    let mut words = line.split(' ');
    process::output(Command::new(words.next().unwrap_or_default()).args(words))
}

/// Runs a line that must fail, and say each of `phrases`.
pub fn refused(line: &str, phrases: &[&str]) -> Result<()> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let output = command.args(words).stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let right = !output.status.success() && phrases.iter().all(|phrase| said.contains(phrase));
    ensure!(
        right,
        "`{line}` ended with {}, and should fail with {phrases:?}:\n{said}",
        output.status
    );
    Ok(())
}

/// Gives the error bound that the command printed.
pub fn convert(arguments: &str) -> Result<u64> {
    let said = run(&format!("pmuclock convert {arguments}"))?;
    let bound = said
        .split_once("error bound: ")
        .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    bound.with_context(|| format!("no bound in: {said}"))
}

/// Reads `perf script --ns`'s `12.000000345:`.
pub fn nanoseconds(word: &str) -> Result<u64> {
    let digits = word.trim_end_matches(':').replace('.', "");
    digits
        .parse()
        .with_context(|| format!("{word} is not a time"))
}

/// The instances that a `pmuclock record` has made.
pub fn instances() -> Vec<String> {
    let mut names = file::names(format!("{}/instances", tracefs::ROOT));
    names.retain(|name| name.starts_with("pmuclock-") && name.ends_with("-sync"));
    names
}
