// SPDX-License-Identifier: GPL-2.0

//! A recording is whole though nobody reads its stderr, or all its processes get SIGTERM at once.
//! After Ctrl-C during the start-up, the command does not run and no file is left.

use nix::{
    sys::signal::{kill, Signal},
    unistd::Pid,
};
use testlib::{
    prelude::*,
    trace::{self, work, Recorder, Report, WORK},
    tracefs,
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let record = |line: &str| process::command(&format!("pmuclock record {line}"));
    for options in ["-g read_zero", "--perf"] {
        let mut child = record(&format!("{options} -- touch ran")).spawn()?;
        wait::until("the start-up", || Ok(!trace::files().is_empty()))?;
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT)?;
        ensure!(!child.wait()?.success(), "it went on");
        let left = [trace::files(), tracefs::product_instances()].concat();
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
    Report::of("unheard")?.expect_calls("read_zero", 1)?;

    let recorder = Recorder::of_self(&format!("-g {WORK} -o stopped"))?;
    work(&mut [0; 64])?;
    kill(recorder.helper()?, Signal::SIGTERM)?;
    recorder.end(Signal::SIGTERM)?;
    Report::of("stopped")?.expect_calls(WORK, 1).map(drop)
}
