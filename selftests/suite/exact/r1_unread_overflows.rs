// SPDX-License-Identifier: GPL-2.0

//! R1: the raw clock is within 0.1% of the true count, over three hardware overflows and no read.

use testlib::meter;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Overflows]);

fn run() -> Result<()> {
    pmu::hasten_overflows(600)?;
    let period = pmu::overflow_period();
    meter::attempt(|meter| {
        let first = meter.read_closely()?;
        meter.pass(3 * period + period / 8)?;
        let last = meter.read_closely()?;
        let (counted, truth) = (last.raw - first.raw, last.before - first.before);
        let error = (counted as f64 - truth as f64) / truth as f64;
        note!(
            "{counted} cycles over {} overflows: {:+.5}% from {}",
            truth / period,
            100.0 * error,
            meter.reference_name()
        );
        ensure!(
            counted.abs_diff(truth) < period / 2,
            "a whole period was gained or lost"
        );
        Ok(error.abs() < 0.001)
    })
}
