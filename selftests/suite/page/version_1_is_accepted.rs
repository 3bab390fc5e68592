// SPDX-License-Identifier: GPL-2.0

//! The frozen page gives the clock, on every CPU and with no PMU in the matter.

use testlib::{forged::Forged, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn run() -> Result<()> {
    let forged = Forged::new()?;
    module::load()?;
    status::expect("kvm_host.state", "synchronised")?;
    status::expect("kvm_host.epoch", "6d1f83b2c47a905e")?;
    status::expect("kvm_host.mapping", "cached")?;
    forged.expect_followed()?;

    // The header's spare words are for additions that an old guest can ignore.
    module::unload()?;
    let mut header = forged.header;
    header[4..].fill(u64::MAX);
    forged.page.set_header(header);
    module::load()?;
    forged.expect_followed()
}
