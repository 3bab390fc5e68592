// SPDX-License-Identifier: GPL-2.0

//! `--folded` and `--pprof` give each function exactly what the table gives it.

use crate::{expect_failure, json, report, succeeded, with_samples, MARKUP, PROFILE, RECORDINGS};
use std::{collections::BTreeMap, process::Command};
use tempfile::TempDir;

type Counts = BTreeMap<String, u64>;

fn sum<'a>(counts: impl Iterator<Item = (&'a str, u64)>) -> Counts {
    let mut sums = Counts::new();
    for (name, count) in counts.filter(|it| it.1 > 0) {
        *sums.entry(name.into()).or_default() += count;
    }
    assert!(!sums.is_empty());
    sums
}

fn self_cycles(dir: &TempDir, file: &str) -> Counts {
    let report = json(dir, &[file]);
    let rows = report["functions"].as_array().unwrap().iter();
    sum(rows.map(|it| {
        (
            it["function"].as_str().unwrap(),
            it["self_cycles"].as_u64().unwrap(),
        )
    }))
}

/// Sums one column of folded stacks by the last function of each line.
fn by_leaf(folded: &str, column: usize) -> Counts {
    sum(folded.lines().map(|line| {
        let words = Vec::from_iter(line.split(' '));
        (
            words[0].rsplit(';').next().unwrap(),
            words[column].parse().unwrap(),
        )
    }))
}

#[test]
fn folded_stacks_add_up_to_the_table() {
    let (dir, [new, old]) = (&tempfile::tempdir().unwrap(), RECORDINGS);
    let folded = report(dir, &[new, "--folded"]);
    assert_eq!(by_leaf(&folded, 1), self_cycles(dir, new));
    assert!(folded.contains(";path_openat;link_path_walk"), "{folded}");
    assert!(folded.contains("\n[interrupts];"), "{folded}");
    let both = report(dir, &[new, "--diff", old, "--folded"]);
    assert_eq!(by_leaf(&both, 1), self_cycles(dir, old));
    assert_eq!(by_leaf(&both, 2), self_cycles(dir, new));
}

/// Gives the `flat` and `cum` columns of pprof's table of functions.
fn top(dir: &TempDir, arguments: &[&str]) -> [Counts; 2] {
    let mut go = Command::new("go");
    go.current_dir(dir).env("HOME", dir.path());
    go.args(["tool", "pprof", "-top", "-nodefraction=0", "-nodecount=0"]);
    let output = go.args(arguments).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let table = succeeded(output);
    let rows = table.split_once("cum%\n").unwrap().1.lines();
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace())));
    [0, 3].map(|column| sum(rows.iter().map(|it| (it[5], it[column].parse().unwrap()))))
}

#[test]
#[ignore = "needs Go's pprof"]
fn pprof_reads_the_tables_figures_for_every_counter() {
    let dir = &with_samples();
    let calls = [RECORDINGS[0], "--pprof", "calls.pb.gz"];
    report(dir, &calls);
    assert_eq!(
        top(dir, &["calls.pb.gz"])[0],
        self_cycles(dir, RECORDINGS[0])
    );
    expect_failure(dir, &calls, 1, "exists");

    report(dir, &[PROFILE, "--pprof", "samples.pb.gz"]);
    let [flat, cumulative] = top(dir, &["samples.pb.gz"]);
    assert_eq!([flat["work"], cumulative["work"]], [300_000, 900_000]);
    assert_eq!([flat["parse"], cumulative["main"]], [699_900, 1_000_000]);
    let [flat, _] = top(dir, &["-sample_index=cache-misses", "samples.pb.gz"]);
    assert_eq!(flat, sum([("work", 30), (MARKUP, 10)].into_iter()));
}
