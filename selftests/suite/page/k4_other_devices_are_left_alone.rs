// SPDX-License-Identifier: GPL-2.0

//! An ivshmem device that holds something else is neither bound nor changed.

use testlib::{forged::Forged, page, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn run() -> Result<()> {
    let mut forged = Forged::new()?;
    forged.header[page::MAGIC] = u64::from_le_bytes(*b"somebody");
    forged.restore();
    let state = || {
        anyhow::Ok((
            forged.page.header(),
            forged.page.slot(0),
            std::fs::read(forged.device.path("config"))?,
        ))
    };
    let before = state()?;
    module::load()?;
    ensure!(!forged.device.is_bound(), "the device was taken");
    status::expect("kvm_host.state", "unavailable")?;
    status::expect("kvm_host.cpu0", "no-page")?;
    status::explanation(KVM_HOST)?;
    ensure!(state()? == before, "the device was changed");
    Ok(())
}
