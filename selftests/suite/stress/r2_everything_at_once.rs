// SPDX-License-Identifier: GPL-2.0

//! R2: no stamp decreases or leaps under NMI sampling, multiplexing and the full function and
//! function_graph tracers, all at once and across overflows.

use std::time::Instant;
use testlib::prelude::*;
use testlib::siege::Siege;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Tracing("set_graph_function")])
    .timeout(300)
    .disruptive();

fn run() -> Result<()> {
    pmu::hasten_overflows(500)?;
    let cycles = if pmu::can_overflow() {
        3 * pmu::overflow_period()
    } else {
        0
    };
    let pass_time = if pmu::counts_in_idle()? {
        wait::sleep
    } else {
        wait::spin
    };
    module::load()?;
    let mut siege = Siege::begin(&[("function", RAW), ("function_graph", CYCLES)])?;
    siege.round(|| ())?;
    let (start, goal) = (Instant::now(), siege.cycles() + cycles);
    while siege.cycles() < goal || start.elapsed() < ms(3000) {
        siege.round(|| pass_time(ms(20)))?;
    }
    siege.end()
}
