// SPDX-License-Identifier: GPL-2.0

//! The report of a profile gives each function what `perf report` gives it, with call chains and
//! without.

use std::{collections::BTreeMap, process::Command};
use testlib::{prelude::*, profile, trace};

const NEEDS: &[Need] = &[Need::Pmu, Need::Program("pmuclock"), Need::Program("perf")];

pub const TEST: Test = Test::new(run, NEEDS).timeout(600);

const WORKLOAD: &str = "dd if=/dev/urandom of=/dev/null bs=4k count=1500 status=none";

fn run() -> Result<()> {
    module::load()?;
    for (file, options) in [
        ("chains.data", "-g -e cpu-clock -F 2000"),
        ("flat.data", "-e cpu-clock,page-faults/period=5/ -c 500000"),
    ] {
        process::output(profile::record(file, options).args(WORKLOAD.split(' ')))?;
        let report = trace::json(file)?;
        let (mut ours, mut all) = (BTreeMap::new(), 0);
        for row in report["functions"].as_array().context("no functions")? {
            let name = row["function"].as_str().context("no name")?;
            let own = row["self"].as_u64().context("no count")?;
            all += own;
            // perf names code with no symbol by its address, and the report by its object.
            if own > 0 && !name.starts_with('[') {
                *ours.entry(name.to_owned()).or_default() += own;
            }
        }
        let (theirs, their_all) = perf_report(file)?;
        note!("{file}: {} functions in {}", ours.len(), report["events"]);
        ensure!(
            ours.len() > 5 && ours == theirs && all == their_all,
            "we find {all} in {ours:?}, and perf {their_all} in {theirs:?}"
        );
    }
    let folded = profile::run("pmuclock report chains.data --folded")?;
    let is_in_order = |line: &str| {
        let callees = line.split_once(";vfs_read;");
        callees.is_some_and(|(_, callees)| callees.contains(trace::WORK))
    };
    ensure!(folded.lines().any(is_in_order), "{folded}");
    Ok(())
}

/// Gives the sum of each named function's periods, and the sum of all periods.
fn perf_report(file: &str) -> Result<(BTreeMap<String, u64>, u64)> {
    let options = "report --stdio -q --no-children -g none -t | -F period,sym -i";
    let output = Command::new("perf")
        .args(options.split(' '))
        .arg(file)
        .output()?;
    let (mut named, mut all) = (BTreeMap::new(), 0);
    for line in String::from_utf8(output.stdout)?.lines() {
        // A line is like `1000|[k] vfs_read`.
        let Some((period, symbol)) = line.split_once('|') else {
            continue;
        };
        let period: u64 = period.trim().parse()?;
        let name = symbol.trim().split_once(' ').context("no symbol")?.1;
        all += period;
        if !name.starts_with('0') {
            *named.entry(name.to_owned()).or_default() += period;
        }
    }
    Ok((named, all))
}
