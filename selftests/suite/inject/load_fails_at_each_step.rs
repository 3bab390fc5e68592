// SPDX-License-Identifier: GPL-2.0

//! Whichever allocation fails while the module starts, it either works or is gone without a trace.

use testlib::fault::{self, Injector};
use crate::Test;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, fault::NEED]).timeout(600).disruptive();

/// More than any load makes.
const NEVER: u32 = 1_000_000;

fn run() -> Result<()> {
    cpu::pin(cpu::first())?;
    let (injector, instance) = (Injector::new()?, Instance::new()?);
    // This fires when the loader is done and the module's own start begins.
    instance.enable("module/module_load")?;
    let free = pmu::free_counters(cpu::last())?;
    let (loaded, left) = injector.fail(NEVER, module::load)?;
    loaded.and_then(|()| module::unload())?;

    // From the last allocation back to the loader's own.
    let (mut failed, mut survived) = (0, 0);
    for nth in (1..=NEVER - left).rev() {
        instance.records(cpu::first())?;
        if injector.fail(nth, module::load)?.0.is_ok() {
            survived += 1;
            status::get("pmu_cycles.state")?;
            module::unload()?;
        } else if instance.records(cpu::first())?.is_empty() {
            break;
        } else {
            failed += 1;
        }
        for path in ["/sys/module/pmuclock", "/proc/pmuclock", &Clock::path(CYCLES), &Clock::path(RAW)] {
            ensure!(!file::exists(path), "failing allocation {nth} left {path}");
        }
        ensure!(!instance.offers(CYCLES)?, "failing allocation {nth} left a probe");
    }
    note!("{failed} failed allocations stopped the load, and it survived {survived}");
    ensure!(failed > 0, "no fault reached the module");
    ensure!(pmu::free_counters(cpu::last())? == free, "a counter was left taken");
    module::load()?;
    Watch::new(cpu::last())?.expect_counting()
}
