// SPDX-License-Identifier: GPL-2.0

//! Records that are made while a vCPU is loaded have the host's counter, and not the guest's.

use testlib::{clock, prelude::*, sync, vmm::Vmm};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::Pmu]);

fn run() -> Result<()> {
    ensure!(
        cfg!(target_arch = "aarch64"),
        Skip("an x86-64 host never sees a guest's TSC")
    );
    cpu::pin(cpu::last())?;
    module::load()?;
    let (vmm, instance) = (Vmm::spinning(&[0], 5_000_000)?, Instance::new()?);
    let before = clock::counter();
    sync::start(&instance)?;
    vmm.enter(0)?;
    let records = sync::records(&instance, cpu::last())?;
    let host = before..clock::counter();
    ensure!(
        records.iter().any(|record| record.reason == sync::TICK),
        "no tick came in the guest"
    );
    let wrong = records
        .iter()
        .find(|record| !host.contains(&record.counter));
    ensure!(wrong.is_none(), "{wrong:?} is outside {host:?}");
    Ok(())
}
