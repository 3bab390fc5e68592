// SPDX-License-Identifier: GPL-2.0

//! Where cycles are steady, `pmuclock selfcheck` finds the report's total within 5% of perf's count.

use crate::Test;
use testlib::{prelude::*, profile, sandbox::Skip, trace};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600).disruptive();

fn run() -> Result<()> {
    ensure!(emulator::counts_instructions(), Skip("needs -icount"));
    module::load()?;
    let said = profile::run("pmuclock selfcheck")?;
    let line = said
        .lines()
        .find(|line| line.starts_with("ok   the report against"));
    note!("{}", line.with_context(|| said.clone())?);
    Ok(())
}
