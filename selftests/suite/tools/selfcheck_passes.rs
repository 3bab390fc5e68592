// SPDX-License-Identifier: GPL-2.0

//! `pmuclock selfcheck` passes on a working clock, and fails with no module.

use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Program("pmuclock")]);

fn run() -> Result<()> {
    profile::refused("pmuclock selfcheck", &["not loaded"])?;

    module::load()?;
    let (status, report, said) = process::capture(&mut process::command("pmuclock selfcheck"))?;
    note!("{report}");
    ensure!(
        report.contains("ok   pmu_cycles_raw against perf's count"),
        "{report}"
    );
    let is_confirmed = |promise| report.contains(&format!("confirmed    {promise}: "));
    ensure!(
        ["R2", "O1", "O2", "O3", "library"]
            .into_iter()
            .all(is_confirmed),
        "{report}"
    );
    ensure!(
        report.contains("not checked  K2") && report.contains(" ns on mono_raw, "),
        "{report}"
    );
    // An emulator whose cycles are the host's time charges a recording for translating the patched
    // code again, and the check rightly says so. `selfcheck_checks_the_report` is its test.
    let is_timed =
        std::env::var_os("PMUCLOCK_EMULATED").is_some() && !emulator::counts_instructions();
    let is_off = |line: &str| line.starts_with("FAIL the report") && line.contains("stated error");
    let failed = usize::from(is_timed && report.lines().any(is_off));
    ensure!(
        report.contains(&format!(" {failed} failed")) && status.success() == (failed == 0),
        "{status}: {said}"
    );
    Ok(())
}
