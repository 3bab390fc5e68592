// SPDX-License-Identifier: GPL-2.0

//! R1: differences are exact as the count crosses 2^47 and 2^48, between two reads and during one.

use testlib::meter;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::EmulatedAmdPmu]);

fn run() -> Result<()> {
    pmu::hasten_overflows(1000)?;
    meter::expect_exact_across([47, 48])
}
