// SPDX-License-Identifier: GPL-2.0

//! Each VM's page holds its own vCPUs only, and a VM that has not opted in reaches no page.

use testlib::{
    page::{self, Page},
    prelude::*,
    vmm::{self, Vmm},
};

pub const TEST: Test = Test::new(run, &[Need::Kvm]);

/// KVM's ids, sparse and out of order.
const IDS: [u64; 3] = [0, 20, 4];

fn opted_in(number: u64) -> Result<()> {
    let (page, vmm) = (Page::map(page::BYTES)?, Vmm::new(&IDS)?);
    let epoch = u64::from_str_radix(&status::get("host.epoch")?, 16)?;
    for turn in 0..20 {
        vmm.set_offset((number << 48) + (turn << 40))?;
        for (index, id) in IDS.into_iter().enumerate() {
            let (reading, slot) = (vmm.run(index)?, page.slot(index));
            page::expect_true(&slot, reading)?;
            ensure!(
                slot[page::ID] == vmm::hardware_id(id),
                "vCPU {id} has {slot:?}"
            );
            ensure!(
                slot[page::EPOCH] == epoch,
                "the epoch is not {epoch}: {slot:?}"
            );
        }
        wait::sleep(ms(5));
    }
    ensure!(
        page.slot(IDS.len()) == [0; 8],
        "a slot with no vCPU was written"
    );
    Ok(())
}

fn run() -> Result<()> {
    module::load()?;
    status::expect("host.state", "idle")?;
    let page = Page::map(page::BYTES)?;
    let mut children = vec![Child::fork(|| Vmm::new(&[0])?.enter(0))?];
    for number in 0..4 {
        children.push(Child::fork(|| opted_in(number))?);
    }
    children.into_iter().try_for_each(Child::join)?;
    ensure!(
        page.slot(0) == [0; 8],
        "another process's VM wrote this page"
    );

    // The host cannot tell which of one process's two VMs sees the page.
    let vmms = [Vmm::new(&[0])?, Vmm::new(&[0])?];
    for (vmm, state) in [
        (0, page::SYNCHRONISED),
        (1, page::UNSUPPORTED),
        (0, page::UNSUPPORTED),
    ] {
        vmms[vmm].enter(0)?;
        ensure!(
            page.slot(0)[page::STATE] == state,
            "VM {vmm} has {:?}",
            page.slot(0)
        );
    }
    drop(page);
    status::expect("host.state", "idle")
}
