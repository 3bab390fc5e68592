// SPDX-License-Identifier: GPL-2.0

//! Every converted stamp is within the printed bound of the truth, on a workload that sleeps,
//! migrates and changes speed. Each sample is a system call between two reads of the true time.

use std::env;
use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(240);

fn run() -> Result<()> {
    // The module bounds each CPU's speed by what it measures as it loads, so start at the highest.
    emulator::set_all_mhz(4000)?;
    module::load()?;
    let mut record = profile::record(
        "cycles.data",
        "-e syscalls:sys_enter_lseek --filter offset==4242",
    );
    let truth = process::output(record.arg(env::current_exe()?).arg("--workload=restless"))?;
    for (column, clock) in ["mono", "mono_raw"].into_iter().enumerate() {
        let bound = profile::convert(&format!("cycles.data -o {clock} --clock {clock}"))?;
        let times = profile::run(&format!("perf script -i {clock} -F time --ns"))?;
        ensure!(
            times.lines().count() == truth.lines().count(),
            "samples are missing"
        );
        let mut errors = Vec::new();
        for (time, truth) in times.lines().zip(truth.lines()) {
            let time = profile::nanoseconds(time.trim())?;
            let truth: Vec<u64> = truth.split(' ').map(str::parse).collect::<Result<_, _>>()?;
            errors.push(time.abs_diff(time.clamp(truth[column], truth[column + 2])));
        }
        errors.sort_unstable();
        let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
        note!(
            "{clock}: {} stamps, median error {median} ns, worst {worst} ns, bound {bound} ns",
            errors.len()
        );
        ensure!(worst <= bound, "a stamp is outside the bound");
        ensure!(median < 200_000, "the estimates are poor");
    }
    Ok(())
}
