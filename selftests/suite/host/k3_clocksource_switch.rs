// SPDX-License-Identifier: GPL-2.0

//! On another clocksource the host has no line to give, and says so. The next one is right.

use testlib::{
    page::{self, Page},
    prelude::*,
    timekeeper,
    vmm::Vmm,
};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::OtherClocksource]).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let (page, vmm) = (Page::map(page::BYTES)?, Vmm::new(&[0])?);
    vmm.run(0)?;
    timekeeper::on_other_clocksource(|| {
        status::expect("host.state", "other-clocksource")?;
        vmm.run(0)?;
        let slot = page.slot(0);
        ensure!(
            slot[page::STATE] == page::HOST_CLOCKSOURCE,
            "the slot is {slot:?}"
        );
        Ok(())
    })?;
    status::expect("host.state", "serving")?;
    let reading = vmm.run(0)?;
    page::expect_true(&page.slot(0), reading)
}
