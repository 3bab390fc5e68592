// SPDX-License-Identifier: GPL-2.0

//! What users stored with a release opens whole. `data/904fdda` has a trace and a profile that that
//! commit's module and command recorded under emulation, and what that command made of them. The
//! files are unchanged; the trace is small because it was shown only a part of /proc/kallsyms.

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
    // The columns up to `interrupt_cycles`.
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
