// SPDX-License-Identifier: GPL-2.0

//! The report's other forms, checked with the programs that read them, and its exit status.

mod browser;
mod flamegraph;
mod guard;
mod paths;
mod samples;

use serde_json::Value;
use std::{fs, os::unix::fs::PermissionsExt, process::Command, process::Output};
use tempfile::TempDir;

/// Two real recordings of different programs.
const RECORDINGS: [&str; 2] = [
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/recording-1.dat"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/904fdda/trace.dat"),
];
const PROFILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/904fdda/perf.data");

/// A name that would run as a script, or break the file, if it were not escaped.
const MARKUP: &str = "</metadata>]]><script>document.title='x'</script>&\"";

/// A directory with a stand-in for perf, which prints these samples whatever it is asked. So the
/// tests know the right answers, and need no perf. A selftest covers the real one.
fn with_samples() -> TempDir {
    let samples = [
        (600_000, "cycles", "parse work main"),
        (300_000, "cycles", "work main"),
        (99_900, "cycles", "parse parse main"),
        (100, "cycles", "tiny rare main"),
        (30, "cache-misses", "work main"),
        (10, "cache-misses", &format!("{MARKUP} main")),
    ];
    let mut script = "#!/bin/sh\n/bin/cat <<'END'\n".to_owned();
    for (period, event, frames) in samples {
        script += &format!("{period:10} {event}: \n");
        script.extend(
            frames
                .split(' ')
                .map(|it| format!("\t 1f00 {it} (/bin/app)\n")),
        );
        script += "\n";
    }
    let dir = tempfile::tempdir().unwrap();
    let perf = dir.path().join("perf");
    // A child writes it. If this process did, another test's fork could keep it open for writing.
    let mut write = Command::new("sh");
    write
        .args(["-c", r#"echo "$1END" >"$0""#])
        .arg(&perf)
        .arg(script);
    assert!(write.status().unwrap().success());
    fs::set_permissions(perf, fs::Permissions::from_mode(0o755)).unwrap();
    dir
}

/// Runs `pmuclock report` in `dir`, which is also all of its `PATH`.
fn run(dir: &TempDir, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    command.current_dir(dir).env("PATH", dir.path());
    command.arg("report").args(arguments).output().unwrap()
}

fn succeeded(output: Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    String::from_utf8(output.stdout).unwrap()
}

fn report(dir: &TempDir, arguments: &[&str]) -> String {
    succeeded(run(dir, arguments))
}

fn json(dir: &TempDir, arguments: &[&str]) -> Value {
    serde_json::from_str(&report(dir, &[arguments, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn expect_failure(dir: &TempDir, arguments: &[&str], status: i32, phrase: &str) {
    let output = run(dir, arguments);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains(phrase), "{said}");
    assert_eq!(output.status.code(), Some(status), "{said}");
}
