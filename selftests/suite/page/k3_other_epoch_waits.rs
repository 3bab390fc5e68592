// SPDX-License-Identifier: GPL-2.0

//! After a migration, the new host's timeline is adopted only once nothing uses the clock.

use testlib::{forged::Forged, page, prelude::*, steady::Steady};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn run() -> Result<()> {
    let mut forged = Forged::new()?;
    module::load()?;
    // One host has been up for less time than the first, and one for longer.
    for (epoch, ns) in [(2, 1), (3, 1 << 55)] {
        let (mut steady, instance) = (Steady::new()?, Instance::on(KVM_HOST)?);
        forged.set_bound(false)?;
        status::expect("kvm_host.state", "unsynchronised")?;
        status::expect("kvm_host.cpu0", "no-page")?;
        steady.expect_advancing()?;

        (forged.slot[page::EPOCH], forged.slot[page::NS]) = (epoch, ns);
        forged.restore();
        forged.set_bound(true)?;
        steady.expect_advancing()?;
        refused("a new user", Device::open(KVM_HOST), &[Errno::ENODEV])?;
        drop(steady);
        wait::sleep(ms(1100));
        status::expect("kvm_host.state", "unsynchronised")?;
        status::expect("kvm_host.cpu0", "other-epoch")?;

        drop(instance);
        forged.expect_followed()?;
        status::expect("kvm_host.epoch", &format!("{epoch:016x}"))?;
    }
    Ok(())
}
