// SPDX-License-Identifier: GPL-2.0

//! Reading the status never makes the clock available. Only the module's own poll does.

use testlib::{forged::Forged, page, prelude::*, steady::Steady};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn run() -> Result<()> {
    let mut forged = Forged::new()?;
    module::load()?;
    let (_user, epoch) = (Steady::new()?, forged.slot[page::EPOCH]);
    forged.slot[page::EPOCH] = epoch + 1;
    forged.restore();
    wait::until("the poll", || Ok(Device::open(KVM_HOST).is_err()))?;

    // The next poll is nearly a second away.
    forged.slot[page::EPOCH] = epoch;
    forged.restore();
    status::expect("kvm_host.cpu0", "synchronised")?;
    status::expect("kvm_host.state", "unsynchronised")?;
    status::explanation(KVM_HOST)?;
    refused("a new user", Device::open(KVM_HOST), &[Errno::ENODEV])?;
    forged.expect_followed()
}
