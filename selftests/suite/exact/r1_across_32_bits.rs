// SPDX-License-Identifier: GPL-2.0

//! R1: differences are exact as the count crosses 2^31 and 2^32, between two reads and during one.

use testlib::meter;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    emulator::set_all_mhz(2000)?;
    meter::expect_exact_across([31, 32])
}
