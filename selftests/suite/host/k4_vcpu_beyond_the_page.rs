// SPDX-License-Identifier: GPL-2.0

//! A vCPU that the page has no room for runs as usual, and gets no slot.

use testlib::{
    page::{self, Page},
    perf::page_size,
    prelude::*,
    vmm::Vmm,
};

pub const TEST: Test = Test::new(run, &[Need::Kvm]);

const SMALL: usize = 4096;
const SLOTS: usize = SMALL / 64 - 1;

fn run() -> Result<()> {
    ensure!(page_size() == SMALL, Skip("needs pages of 4 KiB"));
    module::load()?;
    let (small, large) = (Page::map(SMALL)?, Page::map(page::BYTES)?);
    let vmm = Vmm::new(&Vec::from_iter(0..SLOTS as u64 + 2))?;
    for index in [SLOTS, SLOTS + 1] {
        let reading = vmm.run(index)?;
        page::expect_true(&large.slot(index), reading)?;
    }
    ensure!(
        (0..SLOTS).all(|index| small.slot(index) == [0; 8]),
        "it took another's slot"
    );
    let reading = vmm.run(SLOTS - 1)?;
    page::expect_true(&small.slot(SLOTS - 1), reading)
}
