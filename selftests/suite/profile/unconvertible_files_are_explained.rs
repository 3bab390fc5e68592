// SPDX-License-Identifier: GPL-2.0

//! Real files that lack something get an error that says what, and leave no output.

use std::process::Command;
use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(240);

const HOW: &str = "pmuclock record --perf";

/// Stops the recorder, so that its buffer of sync records overflows.
const OVERFLOW: &str = "read -r _ _ _ recorder _ </proc/$PPID/stat; kill -STOP $recorder
    for _ in $(seq 300); do read -rt 0.005 <>fifo; done; kill -CONT $recorder";

fn run() -> Result<()> {
    module::load()?;
    for (options, phrases) in [
        ("-k pmu_cycles --sample-cpu -o a", ["no sync records", HOW]),
        ("-k pmu_cycles -o b", ["--sample-cpu", HOW]),
        ("-o c", ["perf's own clock", HOW]),
        ("-k pmu_cycles -z -o d", ["compressed", "without perf's -z"]),
        ("-k pmu_cycles --threads -o e", ["directory", "--threads"]),
        ("-k pmu_cycles -o - >f", ["pipe", HOW]),
    ] {
        let line = format!("pmuclock perf record -B -N --no-bpf-event {options} true");
        process::output(Command::new("sh").args(["-c", &line]))?;
        let file = &options[options.len() - 1..];
        profile::refused(&format!("pmuclock convert {file} -o out"), &phrases)?;
    }

    profile::run("mkfifo fifo")?;
    let mut record = process::command("pmuclock record --sync-buffer-kb=4 -o gap");
    record.args(["--perf=-B -N --no-bpf-event", "--", "bash", "-c", OVERFLOW]);
    let (_, _, said) = process::capture(&mut record)?;
    ensure!(said.contains("gap lacks"), "no warning of the gap: {said}");
    profile::refused(
        "pmuclock convert gap -o out",
        &["a gap of", "--sync-buffer-kb"],
    )?;
    ensure!(
        !file::names(".").iter().any(|name| name.starts_with("out")),
        "an output was left"
    );
    Ok(())
}
