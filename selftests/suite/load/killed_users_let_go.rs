// SPDX-License-Identifier: GPL-2.0

//! Users killed at any point release all that they held.

use std::time::Duration;
use testlib::prelude::*;
use testlib::traffic;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let instance = Instance::new()?;
    let mut caught = 0;
    for round in 0..60 {
        let name = CYCLE_CLOCKS[round % 2];
        let users = [
            Child::repeat(|| traffic::use_perf(name))?,
            Child::repeat(|| traffic::use_ftrace(&instance, name))?,
        ];
        wait::sleep(Duration::from_micros(round as u64 * 700));
        caught += u32::from(status::get("unload")? != "allowed");
        users.into_iter().try_for_each(Child::kill)?;
    }
    note!("the clocks were in use at {caught} of 60 kills");
    ensure!(caught > 0, "no user got as far as a clock");
    drop(instance);
    // Orphans may still be on their way out.
    status::wait_for("unload", "allowed")?;
    for key in ["trace_buffers", "perf_events", "open_devices"] {
        status::expect_both(key, "0")?;
    }
    module::unload()
}
