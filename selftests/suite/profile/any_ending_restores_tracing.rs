// SPDX-License-Identifier: GPL-2.0

//! A signal that can be caught leaves a usable file, and none leaves tracing changed.

use nix::{
    sys::signal::{kill, Signal},
    unistd::Pid,
};
use std::process::Stdio;
use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(240);

fn run() -> Result<()> {
    module::load()?;
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let mut record = profile::record(signal.as_str(), "-F 200");
        let ready = format!("{signal}.ready");
        record.args(["sh", "-c", ": >\"$0\"; while :; do :; done", &ready]);
        let mut recorder = record.stderr(Stdio::null()).spawn()?;
        wait::until("the workload", || Ok(file::exists(&ready)))?;
        ensure!(profile::instances().len() == 1, "no private instance");
        wait::sleep(ms(100));
        kill(Pid::from_raw(recorder.id() as i32), signal)?;
        recorder.wait()?;
        if signal == Signal::SIGKILL {
            wait::until("the instance to go", || Ok(profile::instances().is_empty()))?;
            status::wait_for("unload", "allowed")?;
        } else {
            ensure!(profile::instances().is_empty(), "{signal} left an instance");
            profile::convert(&format!("{signal} -o {signal}.mono"))?;
            let samples = profile::run(&format!("perf script -i {signal}.mono -F time"))?;
            ensure!(!samples.is_empty(), "{signal} left no samples");
        }
    }
    profile::refused(
        "pmuclock record --perf -o SIGINT -- true",
        &["SIGINT exists"],
    )?;
    profile::refused(
        "pmuclock record --perf=--no-such -o none -- true",
        &["no usable profile"],
    )?;
    ensure!(
        profile::instances().is_empty(),
        "a failure left an instance"
    );
    ensure!(
        !file::names(".").iter().any(|name| name.starts_with("none")),
        "a failure left a file"
    );
    Ok(())
}
