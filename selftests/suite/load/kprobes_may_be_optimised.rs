// SPDX-License-Identifier: GPL-2.0

//! The clocks attach whether or not the kernel turns kprobes into jumps, and while that changes.

use testlib::{prelude::*, sampling::expect_within};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::File(SETTING), Need::File(LIST)]);

const SETTING: &str = "/proc/sys/debug/kprobes-optimization";
const LIST: &str = "/sys/kernel/debug/kprobes/list";

fn set(optimised: bool) -> Result<()> {
    undo::set(SETTING, if optimised { "1" } else { "0" })?;
    let is_so = || Ok(file::read(LIST)?.contains("[OPTIMIZED]") == optimised);
    match module::is_loaded() {
        true => wait::until("the probes have changed", is_so).map(drop),
        false => Ok(()),
    }
}

fn use_the_clock() -> Result<()> {
    let (clock, instance) = (Device::open(CYCLES)?, Instance::on(CYCLES)?);
    instance.expect_clock(CYCLES)?;
    let before = clock.read()?;
    instance.mark("now")?;
    expect_within(before, &instance.stamps(cpu::current()?)?, clock.read()?)?;
    let event = Attr::cpu_clock().clock(clock.id()).on_thread()?;
    status::expect("pmu_cycles.perf_events", "1")?;
    drop((event, instance));
    status::wait_for("pmu_cycles.perf_events", "0")?;
    status::expect("pmu_cycles.trace_buffers", "0")
}

fn run() -> Result<()> {
    cpu::pin(cpu::first())?;
    for at_the_load in [true, false] {
        set(at_the_load)?;
        module::load()?;
        for optimised in [at_the_load, !at_the_load] {
            set(optimised)?;
            use_the_clock().with_context(|| format!("optimised: {optimised}"))?;
        }
        status::expect("probes.missed", "0")?;
        module::unload()?;
    }
    Ok(())
}
