// SPDX-License-Identifier: GPL-2.0

//! Python's jitdump is on `CLOCK_MONOTONIC`, and resolves once the profile is too.

use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::TOOLS)
    .and(&[Need::Program("python3")])
    .timeout(400);

const PROGRAM: &str = "
import os
def spin():
    for _ in range(300000): pass
print(os.getpid())
spin()
";

fn run() -> Result<()> {
    module::load()?;
    // Python is built without frame pointers, and its jitdump has unwinding tables instead.
    let mut record = profile::record(
        "cycles.data",
        "-e cpu-clock:u -F 100 --call-graph dwarf,4096",
    );
    let pid = process::output(record.args(["python3", "-IS", "-X", "perf_jit", "-c", PROGRAM]))?;
    let resolve = || {
        profile::convert("cycles.data -o mono.data")?;
        profile::run("perf inject --jit -i mono.data -o jit.data")?;
        profile::run("perf script -i jit.data -F ip,sym --no-inline --max-stack 8")
    };
    let stacks = resolve();
    // Python writes to /tmp, and perf beside it.
    for name in file::names("/tmp") {
        if name == format!("jit-{}.dump", pid.trim())
            || name.starts_with(&format!("jitted-{}-", pid.trim()))
        {
            std::fs::remove_file(format!("/tmp/{name}"))?;
        }
    }
    let stacks = stacks?;
    let count = stacks.matches("py::spin:").count();
    note!("{count} stacks pass through py::spin");
    ensure!(count > 0, "{stacks}");
    Ok(())
}
