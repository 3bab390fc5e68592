// SPDX-License-Identifier: GPL-2.0

//! Files that users recorded with a release must always open, and give the same results.
//! `data/904fdda` holds a trace and a profile that were recorded under emulation at that commit,
//! and that commit's output for them. The trace is small because /proc/kallsyms was cut short.

use std::{collections::BTreeSet, fs, process::Command};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/904fdda");

fn pmuclock(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    let output = command.args(arguments).current_dir(DATA).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !said.contains("warning"),
        "{said}"
    );
    String::from_utf8(output.stdout).unwrap()
}

fn stored(name: &str) -> String {
    fs::read_to_string(format!("{DATA}/{name}")).unwrap()
}

#[test]
fn a_trace_has_the_same_calls() {
    // Compare the columns from `function` to `interrupt_cycles`, which have kept their meaning.
    let rows = |csv: &str| {
        let row = |line: &str| Vec::from_iter(line.split(',').take(11)).join(",");
        BTreeSet::from_iter(csv.lines().map(row))
    };
    let then = rows(&stored("report.csv"));
    assert!(then.len() > 20);
    assert_eq!(
        rows(&pmuclock(&["report", "--csv", "--gross", "trace.dat"])),
        then
    );
    assert!(pmuclock(&["report", "--json", "trace.dat"]).contains("\"whole\": true"));
}

#[test]
fn a_trace_has_the_same_times() {
    let text = pmuclock(&["export", "--text", "--gross", "trace.dat"]);
    let times = text.lines().filter_map(|line| line.split(' ').next());
    assert!(times.eq(stored("times.txt").lines()));
    assert!(text.contains("marker \"hello\"") && text.contains("sched:sched_process_exit"));
}

#[test]
fn a_profile_converts_to_the_same_bytes() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("converted.data");
    pmuclock(&["convert", "perf.data", "-o", output.to_str().unwrap()]);
    let then = fs::read(format!("{DATA}/converted.data")).unwrap();
    assert!(fs::read(output).unwrap() == then);
}
