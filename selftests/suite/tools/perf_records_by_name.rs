// SPDX-License-Identifier: GPL-2.0

//! `pmuclock perf record -k pmu_cycles` makes a file whose stamps are the clock's, and which names it.

use std::env;
use testlib::{prelude::*, profile, sampling::expect_within};

pub const TEST: Test = Test::new(run, profile::TOOLS);

fn run() -> Result<()> {
    module::load()?;
    let status = profile::run("pmuclock status")?;
    ensure!(status.contains("ok   pmu_cycles      counting"), "{status}");

    // The workload runs on the first and the last CPU, so these reads enclose its stamps.
    cpu::pin(cpu::first())?;
    let clock = Device::open(CYCLES)?;
    let before = clock.read()?;
    let line = "pmuclock perf record -k pmu_cycles -e cpu-clock -F 200 -B -N --no-bpf-event --";
    let mut record = process::command(line);
    process::run(record.arg(env::current_exe()?).arg("--workload=child"))?;
    cpu::pin(cpu::last())?;
    let after = clock.read()?;

    let script = profile::run("pmuclock perf script --header --ns -F time")?;
    ensure!(
        script.contains("clockid = -77"),
        "the file does not name the clock:\n{script}"
    );
    let stamps = script.lines().filter(|line| !line.starts_with('#'));
    let stamps = stamps.map(|line| line.replace([' ', '.', ':'], "").parse());
    let stamps: Vec<u64> = stamps.collect::<Result<_, _>>()?;
    expect_within(before, &stamps, after)
}
