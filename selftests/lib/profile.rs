// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record --perf`, `pmuclock convert`, and stock perf on their files.

use crate::{need::Need, process, tracefs};
use anyhow::{ensure, Context, Result};
use std::process::Command;

pub const TOOLS: &[Need] = &[Need::Pmu, Need::Program("pmuclock"), Need::Program("perf")];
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
    process::output(&mut process::command(line))
}

/// Runs a line that must fail, and say each of `phrases`.
pub fn refused(line: &str, phrases: &[&str]) -> Result<()> {
    let (status, _, said) = process::capture(&mut process::command(line))?;
    let right = !status.success() && phrases.iter().all(|phrase| said.contains(phrase));
    ensure!(
        right,
        "`{line}` ended with {status}, and should fail with {phrases:?}:\n{said}"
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

/// The instances for sync records that a `pmuclock record` has made.
pub fn instances() -> Vec<String> {
    let mut names = tracefs::product_instances();
    names.retain(|name| name.ends_with("-sync"));
    names
}
