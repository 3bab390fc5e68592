// SPDX-License-Identifier: GPL-2.0

//! With kprobes disarmed, present users keep their clock, new ones are refused, no instance is
//! mislabelled, and the status explains whatever holds the module.

use testlib::{prelude::*, sampling::expect_within};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::File(SWITCH)]).disruptive();

const SWITCH: &str = "/sys/kernel/debug/kprobes/enabled";

fn run() -> Result<()> {
    undo::set(SWITCH, "0")?;
    ensure!(module::load().is_err(), "loaded though no probe can fire");
    undo::set(SWITCH, "1")?;
    module::load()?;
    cpu::pin(cpu::first())?;
    let (clock, kept, switched) = (
        Device::open(CYCLES)?,
        Instance::on(CYCLES)?,
        Instance::on(CYCLES)?,
    );

    undo::set(SWITCH, "0")?;
    status::expect("probes", "disarmed")?;
    let (before, (), after) = (clock.read()?, kept.mark("disarmed")?, clock.read()?);
    let stamp = kept.stamps(cpu::first())?.pop().context("no record")?;
    expect_within(before, &[stamp], after).context("the instance left the clock")?;
    refused("selecting", kept.select(RAW), &[Errno::EINVAL])?;
    refused(
        "perf",
        Attr::cpu_clock().clock(clock.id()).on_thread(),
        &[Errno::EINVAL],
    )?;
    switched.select("mono")?;
    undo::set(SWITCH, "1")?;

    status::expect("probes", "armed")?;
    kept.expect_clock(CYCLES)?;
    switched.expect_clock("mono")?;
    drop((clock, kept));
    if module::unload().is_ok() {
        return Ok(());
    }
    // The module did not see `switched` leave its clock while the probes were disarmed. It may
    // therefore refuse to unload until that instance is removed.
    let unload = status::get("unload")?;
    note!("unload: {unload}");
    ensure!(
        unload.starts_with("refused: "),
        "stuck, and the status does not say why"
    );
    drop(switched);
    module::unload()
}
