// SPDX-License-Identifier: GPL-2.0

//! `pmuclock selfcheck` passes on a working clock, and fails with no module.

use crate::Test;
use std::process::Command;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Program("pmuclock")]);

fn run() -> Result<()> {
    let mut selfcheck = Command::new("pmuclock");
    let unloaded = selfcheck.arg("selfcheck").output()?;
    let complaint = String::from_utf8_lossy(&unloaded.stderr);
    ensure!(
        !unloaded.status.success() && complaint.contains("not loaded"),
        "{complaint}"
    );

    module::load()?;
    let output = selfcheck.output()?;
    let report = String::from_utf8(output.stdout)?;
    report.lines().for_each(|line| println!("# {line}"));
    ensure!(
        report.contains("ok   pmu_cycles_raw against perf's count"),
        "{report}"
    );
    // An emulator whose cycles are the host's time charges a recording for translating the patched
    // code again, and the check rightly says so. `selfcheck_checks_the_report` is its test.
    let is_timed =
        std::env::var_os("PMUCLOCK_EMULATED").is_some() && !emulator::counts_instructions();
    let is_off = |line: &str| line.starts_with("FAIL the report") && line.contains("stated error");
    let failed = usize::from(is_timed && report.lines().any(is_off));
    ensure!(
        report.contains(&format!(" {failed} failed")) && output.status.success() == (failed == 0),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
