// SPDX-License-Identifier: GPL-2.0

//! R2: perf takes the event off its counter and puts it on another, and the clock does not leap.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

const ROUNDS: usize = 8;

fn run() -> Result<()> {
    let cpu = cpu::last();
    let rivals = [pmu::rival(cpu)?, pmu::rival(cpu)?];
    module::load()?;
    let mut watch = Watch::new(cpu)?;
    let mut indices = vec![status::counter_index(cpu)?];
    for _ in 0..ROUNDS {
        for (rival, enabled) in [(0, true), (1, true), (0, false), (1, false)] {
            rivals[rival].set_enabled(enabled)?;
            watch.expect_counting()?;
            indices.push(status::counter_index(cpu)?);
        }
    }
    indices.dedup();
    note!("the clock's counters: {indices:?}");
    ensure!(indices.len() > 1, "perf never moved the event");
    status::expect(&format!("counter.cpu{cpu}.leaps"), "0")
}
