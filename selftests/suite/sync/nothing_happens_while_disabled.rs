// SPDX-License-Identifier: GPL-2.0

//! While the event is disabled no record is even numbered, and no hook stays attached for it.

use crate::Test;
use testlib::{prelude::*, sync};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let (cpu, instance) = (cpu::first(), Instance::new()?);
    cpu::pin(cpu)?;
    sync::start(&instance)?;
    status::expect("ordering", "on")?;
    instance.write("events/pmuclock/sync/enable", "0")?;
    status::wait_for("ordering", "off")?;
    let last = sync::records(&instance, cpu)?.pop().context("no record")?;

    let _user = Clock::open(CYCLES)?;
    sync::request()?;
    wait::spin(ms(50));
    wait::sleep(ms(50));
    ensure!(instance.records(cpu)?.is_empty(), "records while disabled");
    sync::start(&instance)?;
    let next = *sync::records(&instance, cpu)?
        .first()
        .context("no record")?;
    // One may be under way as the event is disabled.
    ensure!(
        matches!(next.seq - last.seq, 1 | 2),
        "{last:?}, then {next:?}"
    );
    Ok(())
}
