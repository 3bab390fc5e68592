// SPDX-License-Identifier: GPL-2.0

//! On `pmu_instructions`, `--fail-above 5` passes the same work and fails a tenth more. A counted
//! event can be guarded and drawn too, and recordings in different units are not compared.

use std::process::Command;
use testlib::{prelude::*, profile::run as output_of, trace};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount])
    .timeout(900)
    .disruptive();

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    let mut buffer = vec![1; 64 << 10];
    for (name, calls, options) in [
        ("old", 20, "--clock pmu_instructions --count cycles"),
        ("same", 20, "--clock pmu_instructions"),
        ("more", 22, "--clock pmu_instructions --count cycles"),
    ] {
        let options = format!("--graph {} {options}", trace::WORK);
        let work = || (0..calls).try_for_each(|_| trace::work(&mut buffer));
        trace::record(name, &options, work)?;
    }
    for (arguments, status, phrase) in [
        (
            "same --fail-above 5",
            0,
            "passed: the total of instructions",
        ),
        (
            "more --fail-above 5",
            3,
            "failed: the total of instructions",
        ),
        ("more --fail-above 15", 0, "passed"),
        (
            "more --fail-above 5 --counter cycles",
            3,
            "failed: the total of cycles",
        ),
    ] {
        expect(&format!("{arguments} --diff old"), status, phrase)?;
    }
    expect(
        "more --diff same --counter cycles",
        1,
        "same did not count cycles",
    )?;

    let (report, svg) = (
        trace::json("more")?,
        output_of("pmuclock report more --flamegraph -")?,
    );
    let rows = report["functions"].as_array().context("no functions")?;
    for counter in ["instructions", "cycles"] {
        let folded = output_of(&format!(
            "pmuclock report more --folded --counter {counter}"
        ))?;
        let count = |line: &str| line.rsplit(' ').next()?.parse::<u64>().ok();
        let own = |row: &serde_json::Value| row[format!("self_{counter}")].as_u64();
        let paths: Option<u64> = folded.lines().map(count).sum();
        let functions: Option<u64> = rows.iter().map(own).sum();
        ensure!(
            paths > Some(0) && paths == functions,
            "{counter}: {paths:?} and {functions:?}"
        );
        let root = format!("{} {counter} 100.00%", report[format!("total_{counter}")]);
        ensure!(
            svg.replace(',', "").contains(&root),
            "the flame graph lacks {root}"
        );
    }
    Ok(())
}

fn expect(arguments: &str, status: i32, phrase: &str) -> Result<()> {
    let mut command = Command::new("pmuclock");
    let output = command.arg("report").args(arguments.split(' ')).output()?;
    let said = String::from_utf8(output.stderr)?;
    note!("{arguments}: {said}");
    let is_right = output.status.code() == Some(status) && said.contains(phrase);
    ensure!(is_right, "it ended with {}", output.status);
    Ok(())
}
