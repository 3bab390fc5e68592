// SPDX-License-Identifier: GPL-2.0

//! A migrating reader gets each CPU's own raw count, which ordering never adjusts.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    let skew = skew::load()?;
    let _ordering = Device::open(CYCLES)?;
    let (mut ahead, mut behind) = (Watch::new(skew.ahead)?, Watch::new(skew.behind)?);
    for _ in 0..200 {
        ensure!(ahead.read()? > behind.read()?, "the raw counts have met");
    }
    Ok(())
}
