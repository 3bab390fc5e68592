// SPDX-License-Identifier: GPL-2.0

//! The host's count includes the cycles that its guests run, unless `exclude_guest` is set.

use testlib::{prelude::*, vmm::Vmm};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::Pmu]);

/// Cycles per microsecond, while this CPU is in a guest nearly all the time.
pub fn rate_in_guest() -> Result<u64> {
    cpu::pin(cpu::last())?;
    let (vmm, clock) = (Vmm::spinning(&[0], 5_000_000)?, Device::open(RAW)?);
    vmm.enter(0)?;
    let mut rates = Vec::new();
    for _ in 0..5 {
        let (before, reading) = (clock.read()?, vmm.run(0)?);
        rates.push((clock.read()? - before) * 1000 / (reading.after - reading.before));
    }
    rates.sort_unstable();
    Ok(rates[2])
}

fn run() -> Result<()> {
    let mut rates = Vec::new();
    for (parameters, word) in [(c"", "included"), (c"exclude_guest=1", "excluded")] {
        module::load_with(parameters)?;
        status::expect("guest_cycles", word)?;
        rates.push(rate_in_guest()?);
        module::unload()?;
    }
    let busy = pmu::speed(wait::spin)? / 1000;
    note!(
        "cycles per microsecond: {busy} busy, {} included, {} excluded",
        rates[0],
        rates[1]
    );
    ensure!(rates[0] > busy / 2, "the guest's cycles are missing");
    ensure!(rates[1] < busy / 3, "the guest's cycles were counted");
    Ok(())
}
