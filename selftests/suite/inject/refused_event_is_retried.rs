// SPDX-License-Identifier: GPL-2.0

//! When perf cannot make the event, the status says why, and the clock starts once it can.

use testlib::fault;
use crate::Test;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, fault::NEED, Need::File(CACHE)]).disruptive();

const CACHE: &str = "/sys/kernel/slab/perf_event/failslab";

fn run() -> Result<()> {
    undo::set(CACHE, "1")?;
    let knobs = [("verbose", "0"), ("cache-filter", "Y"), ("ignore-gfp-wait", "N"), ("times", "1000"), ("probability", "100")];
    knobs.into_iter().try_for_each(|(knob, value)| fault::set(knob, value))?;
    module::load()?;
    status::expect_both("state", "unavailable")?;
    status::expect_both(&format!("cpu{}", cpu::first()), "failed")?;
    status::explanation(CYCLES)?;
    fault::set("probability", "0")?;
    status::wait_for("pmu_cycles.state", "counting")?;
    wait::until("the device", || Ok(Clock::open(RAW).is_ok()))?;
    Watch::new(cpu::last())?.expect_counting()
}
