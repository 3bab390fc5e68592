// SPDX-License-Identifier: GPL-2.0

//! Where cycles are steady, `pmuclock selfcheck` finds the report's total within 5% of perf's count.

use testlib::{prelude::*, profile, trace};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount])
    .timeout(600)
    .disruptive();

fn run() -> Result<()> {
    module::load()?;
    let said = profile::run("pmuclock selfcheck")?;
    let line = said
        .lines()
        .find(|line| line.starts_with("ok   the report against"));
    note!("{}", line.with_context(|| said.clone())?);
    Ok(())
}
