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
    let report = process::output(&mut selfcheck)?;
    report.lines().for_each(|line| println!("# {line}"));
    ensure!(
        report.contains("ok   pmu_cycles_raw against perf's count"),
        "{report}"
    );
    ensure!(report.contains(" 0 failed"), "{report}");
    Ok(())
}
