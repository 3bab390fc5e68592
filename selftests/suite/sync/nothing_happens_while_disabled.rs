// SPDX-License-Identifier: GPL-2.0

//! While the event is disabled no record is even numbered, and no hook stays attached for it.

use testlib::{prelude::*, sync};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

/// Each would make a record at least.
const SLEEPS: u32 = 100;

fn run() -> Result<()> {
    module::load()?;
    let (cpu, instance) = (cpu::first(), Instance::new()?);
    cpu::pin(cpu)?;
    sync::start(&instance)?;
    status::expect("ordering", "on")?;
    instance.write("events/pmuclock/sync/enable", "0")?;
    status::wait_for("ordering", "off")?;
    let last = sync::records(&instance, cpu)?.pop().context("no record")?;

    let _user = Device::open(CYCLES)?;
    sync::request()?;
    wait::spin(ms(50));
    (0..SLEEPS).for_each(|_| wait::sleep(ms(1)));
    ensure!(instance.records(cpu)?.is_empty(), "records while disabled");
    sync::start(&instance)?;
    let next = *sync::records(&instance, cpu)?
        .first()
        .context("no record")?;
    // A few are numbered while the kernel patches the tracepoint in or out.
    ensure!(
        (1..SLEEPS).contains(&(next.seq - last.seq)),
        "{last:?}, then {next:?}"
    );
    Ok(())
}
