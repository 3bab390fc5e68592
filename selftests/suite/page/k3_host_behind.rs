// SPDX-License-Identifier: GPL-2.0

//! If the host's time comes back behind the clock, the clock says so, and slows until they meet.

use testlib::{forged::Forged, page, prelude::*, steady::Steady};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn run() -> Result<()> {
    let mut forged = Forged::new()?;
    module::load()?;
    let mut steady = Steady::new()?;
    steady.expect_advancing()?;
    forged.slot[page::NS] -= 1_500_000_000;
    forged.restore();
    steady.expect_advancing()?;
    status::expect("kvm_host.state", "unsynchronised")?;
    ensure!(
        status::explanation(KVM_HOST)?.contains("ahead"),
        "that is another reason"
    );
    wait::until("the host to catch up", || {
        steady.expect_advancing()?;
        Ok(status::get("kvm_host.state")? == "synchronised")
    })?;
    forged.expect_followed()
}
