// SPDX-License-Identifier: GPL-2.0

//! Whichever allocation fails while the module starts, it either works or is gone without a trace.

use testlib::{
    fault::{self, Injector},
    prelude::*,
    tracefs::Format,
};

pub const TEST: Test = Test::new(|| fail_every(1), NEEDS)
    .timeout(3000)
    .disruptive();
pub const NEEDS: &[Need] = &[Need::Pmu, fault::NEED];

/// More than any load makes.
const NEVER: u32 = 1_000_000;
/// The bits of a record's flags that mean a hard or a soft interrupt.
const IN_INTERRUPT: u32 = 0x18;

/// A load's last allocation that may be the module's. KUnit and the loader make many after it.
fn last_step(injector: &Injector, instance: &Instance) -> Result<u32> {
    instance.write("set_event_pid", &std::process::id().to_string())?;
    instance.write("set_event", "kmalloc kmem_cache_alloc initcall_finish\n")?;
    let (loaded, left) = injector.fail(NEVER, module::load)?;
    instance.write("set_event", "")?;
    loaded.and_then(|()| module::unload())?;

    let finish = Format::of("initcall/initcall_finish")?.id()?;
    let mut records = instance.records(cpu::first())?;
    records.retain(|record| record.field(2) & IN_INTERRUPT == 0);
    let traced = records.iter().position(|record| record.id() == finish);
    let traced = traced.context("the module's start was not traced")? as u32;
    // The injector may count some that the trace does not show.
    Ok(traced + (NEVER - left).saturating_sub(records.len() as u32) + 2)
}

pub fn fail_every(stride: usize) -> Result<()> {
    sandbox::expect_complaints()?;
    cpu::pin(cpu::first())?;
    let (injector, instance) = (Injector::new()?, Instance::new()?);
    let free = pmu::free_counters(cpu::last())?;
    let last = last_step(&injector, &instance)?;
    // This fires when the loader is done and the module's own start begins.
    instance.enable("module/module_load")?;

    // From the last allocation back to the loader's own.
    let (mut failed, mut survived) = (0, 0);
    for nth in (1..=last).rev().step_by(stride) {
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
        for path in [
            "/sys/module/pmuclock",
            "/proc/pmuclock",
            &Device::path(CYCLES),
            &Device::path(RAW),
        ] {
            ensure!(!file::exists(path), "failing allocation {nth} left {path}");
        }
        ensure!(
            !instance.offers(CYCLES)?,
            "failing allocation {nth} left a probe"
        );
    }
    note!("{failed} failed allocations stopped the load, and it survived {survived}");
    ensure!(failed > 0, "no fault reached the module");
    ensure!(
        pmu::free_counters(cpu::last())? == free,
        "a counter was left taken"
    );
    module::load()?;
    Watch::new(cpu::last())?.expect_counting()
}
