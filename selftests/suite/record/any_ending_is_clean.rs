// SPDX-License-Identifier: GPL-2.0

//! A recording is whole though nobody reads its stderr, or all its processes get SIGTERM at once.
//! After Ctrl-C during the start-up, the command does not run and no file is left.

use crate::Test;
use nix::{
    sys::signal::{kill, Signal},
    unistd::Pid,
};
use std::process::Command;
use testlib::{
    prelude::*,
    profile,
    trace::{self, work, Recorder, Report, WORK},
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600).disruptive();

fn expect_whole(file: &str, function: &str) -> Result<()> {
    let report = Report::of(file)?;
    ensure!(
        report.row(function)?["calls"] == 1 && report.warnings.is_empty(),
        "{}",
        report.warnings
    );
    Ok(())
}

fn run() -> Result<()> {
    module::load()?;
    let record = |line: &str| {
        let mut command = Command::new("pmuclock");
        command.arg("record").args(line.split(' '));
        command
    };
    for options in ["-g read_zero", "--perf"] {
        let mut child = record(&format!("{options} -- touch ran")).spawn()?;
        wait::until("the start-up", || Ok(!trace::files().is_empty()))?;
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT)?;
        ensure!(!child.wait()?.success(), "it went on");
        let left = [trace::files(), profile::instances()].concat();
        ensure!(left.is_empty(), "it left {left:?}");
    }

    let (reader, writer) = process::pipe()?;
    drop(reader);
    let mut unheard =
        record("-g read_zero -o unheard -- dd if=/dev/zero of=/dev/null count=1 status=none");
    ensure!(
        unheard.stderr(writer).status()?.success(),
        "it needs its stderr"
    );
    expect_whole("unheard", "read_zero")?;

    let recorder = Recorder::of_self(&format!("-g {WORK} -o stopped"))?;
    work(&mut [0; 64])?;
    kill(recorder.helper()?, Signal::SIGTERM)?;
    recorder.end(Signal::SIGTERM)?;
    expect_whole("stopped", WORK)
}
