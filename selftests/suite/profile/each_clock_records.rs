// SPDX-License-Identifier: GPL-2.0

//! A profile can be recorded on each clock that needs no host, and then has its samples exported.

use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(240);

fn run() -> Result<()> {
    module::load()?;
    for (clock, id) in [(CYCLES, -77), (RAW, -69), ("mono", 1), ("mono_raw", 4)] {
        let mut record = std::process::Command::new("pmuclock");
        record.args(["record", "--perf=-B -N --no-bpf-event", "--clock", clock]);
        process::run(record.args(["-o", clock, "--", "seq", "300000"]))?;
        let events = profile::run(&format!("perf evlist -v -i {clock}"))?;
        ensure!(
            events.contains(&format!(" clockid: {id}")),
            "{clock}: {events}"
        );
        let timeline = profile::run(&format!("pmuclock export --text {clock}"))?;
        ensure!(timeline.contains(" sample "), "{clock}: {timeline}");
    }
    Ok(())
}
