// SPDX-License-Identifier: GPL-2.0

//! Files that users recorded with a release must always open, and give the same results.
//! `data/904fdda` holds a trace and a profile that were recorded under emulation at that commit,
//! and that commit's output for them. The trace is small because /proc/kallsyms was cut short.

use pmuclock_formats::perf::Profile;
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
fn a_profile_converts_to_the_same_bytes_and_a_bound() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("converted.data");
    let said = pmuclock(&["convert", "perf.data", "-o", output.to_str().unwrap()]);
    let bound = bound_in(&said);

    // The only difference is one more line in the appendix's text, which has its length at 12.
    let mut then = fs::read(format!("{DATA}/converted.data")).unwrap();
    let profile = Profile::open(format!("{DATA}/converted.data").as_ref()).unwrap();
    let start = profile.appendix().unwrap().unwrap().start;
    let (start, end) = (start.start as usize, start.end as usize);
    let line = format!("converted_within_ns: {bound}\n");
    let length = (end - start - 40 + line.len()) as u32;
    then[start + 12..start + 16].copy_from_slice(&length.to_le_bytes());
    then.splice(end..end, line.bytes());
    assert!(fs::read(&output).unwrap() == then);
}

#[test]
fn a_converted_profile_is_exported_with_its_bound() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("converted.data");
    let output = output.to_str().unwrap();
    let said = pmuclock(&["convert", "perf.data", "--clock", "mono_raw", "-o", output]);
    let bound = bound_in(&said);
    let (text, said) = export(output);
    assert!(said.contains(&format!("error bound: {bound} ns")), "{said}");
    let mut samples = text.lines().filter(|line| line.contains(" sample "));
    assert!(samples.clone().count() > 0 && !said.contains("earlier release"));
    assert!(samples.all(|line| line.contains(&format!(" bound_ns={bound} "))));
}

fn bound_in(said: &str) -> &str {
    let rest = said.split("error bound: ").nth(1).unwrap();
    rest.split(' ').next().unwrap()
}

fn export(file: &str) -> (String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    let command = command.args(["export", "--text", file]).current_dir(DATA);
    let output = command.env("PATH", "").output().unwrap();
    assert!(output.status.success());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (text(output.stdout), text(output.stderr))
}

#[test]
fn a_converted_profile_without_a_bound_is_not_called_exact() {
    let (text, said) = export("converted.data");
    assert!(said.contains("error bound: unknown"), "{said}");
    let samples = |text: &str| text.matches(" sample ").count();
    let (original, said) = export("perf.data");
    assert!(samples(&text) == samples(&original) && !said.contains("unknown"));
}
