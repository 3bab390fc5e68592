// SPDX-License-Identifier: GPL-2.0

//! `pmuclock report` on a real recording with note version 1, which must open for ever. It was cut
//! down to its first pages of events, and to the symbols that they use.

use std::{fs, os::unix::process::ExitStatusExt, process::Command, thread, time::Duration};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/recording-1.dat");

/// Runs the command. Returns its standard output if it succeeds, and its standard error if not.
fn report(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    let output = command.arg("report").args(arguments).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn sum(csv: &str, column: usize) -> u64 {
    let cell = |line: &str| line.split(',').nth(column).unwrap().parse::<u64>().unwrap();
    csv.lines().skip(1).map(cell).sum()
}

#[test]
fn every_form_gives_the_same_figures() {
    let csv = report(&[RECORDING, "--csv", "--gross"]).unwrap();
    assert!(csv.starts_with("function,calls,self_cycles,total_cycles,"));
    assert!(csv.contains("\npath_openat,3,33604,544607,167112,188303,189192,189192,926260,task,"));
    assert_eq!(sum(&csv, 1), 668);

    let table = report(&[RECORDING, "--gross"]).unwrap();
    assert!(table.contains("668 calls") && table.contains("33,604  0  544,607"));
    assert!(table.contains("in interrupts") && !table.contains("Warning"));
    let json = report(&[RECORDING, "--json", "--gross"]).unwrap();
    assert!(json.contains("\"format\": 2,") && json.contains("\"total_cycles\": 544607,"));

    let dir = tempfile::tempdir().unwrap();
    let path = format!("{}/flames.svg", dir.path().display());
    report(&[RECORDING, "--gross", "--flamegraph", &path]).unwrap();
    let svg = fs::read_to_string(&path).unwrap().replace(',', "");
    assert!(svg.contains(&format!("<title>all: {} cycles", sum(&csv, 2))));
    let again = report(&[RECORDING, "--flamegraph", &path]);
    assert!(again.unwrap_err().contains("exists"));
}

#[test]
fn a_recording_does_not_differ_from_itself() {
    let csv = report(&[RECORDING, "--diff", RECORDING, "--csv"]).unwrap();
    assert!(csv.contains(",total_error_cycles,old_calls,old_self_cycles,"));
    assert_eq!([sum(&csv, 18), sum(&csv, 19)], [sum(&csv, 1), sum(&csv, 2)]);
    let table = report(&[RECORDING, "--diff", RECORDING, "--limit", "0"]).unwrap();
    assert_eq!(table.matches(" ~ ").count(), 3 * (csv.lines().count() - 1));
    assert!(table.contains("No change"));
}

#[test]
fn other_files_are_refused_by_name() {
    let whole = fs::read(RECORDING).unwrap();
    for (bytes, phrase) in [
        (&b""[..], "not a trace.dat"),
        (b"PERFILE2 and so on", "truncated"),
        (&whole[..whole.len() / 2], "cut short"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        fs::write(path, bytes).unwrap();
        let said = report(&[path]).unwrap_err();
        assert!(said.contains(path) && said.contains(phrase), "{said}");
    }
}

#[test]
fn a_signal_leaves_no_file() {
    let dir = tempfile::tempdir().unwrap();
    let files = || fs::read_dir(&dir).unwrap().count();
    // The input is a pipe that nothing writes to, so the report creates its output and then waits.
    let made = Command::new("mkfifo").arg(dir.path().join("pipe")).status();
    assert!(made.unwrap().success());
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    command.args(["report", "pipe", "--flamegraph", "out.svg"]);
    let mut child = command.current_dir(&dir).spawn().unwrap();
    let state = format!("/proc/{}/status", child.id());
    let catches_sigterm = || {
        let text = fs::read_to_string(&state).unwrap();
        let mask = text.split("SigCgt:\t").nth(1).unwrap().lines().next();
        u64::from_str_radix(mask.unwrap(), 16).unwrap() & (1 << (libc::SIGTERM - 1)) != 0
    };
    for _ in 0..1000 {
        if catches_sigterm() {
            break;
        }
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(files(), 2);
    // SAFETY: kill() takes no pointer.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(files(), 1);
}
