// SPDX-License-Identifier: GPL-2.0

//! A slot gives the timekeeper's own time for the timekeeper's own counter values, to the nanosecond.

use testlib::{
    page::{self, Page},
    prelude::*,
    timekeeper::{self, Slew, Timekeeper},
    vmm::Vmm,
};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::File(timekeeper::BTF)]).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let (page, vmm, timekeeper) = (
        Page::map(page::BYTES)?,
        Vmm::new(&[0])?,
        Timekeeper::probe()?,
    );
    ensure!(
        page.header() == page::version_1()[0],
        "the header is {:?}",
        page.header()
    );
    let mut compared = 0;
    // With this offset the guest's counter has only just started, so the counter value in the slot,
    // which is older, wraps below zero.
    let just_begun = testlib::clock::counter().wrapping_neg();
    for (offset, slewing) in [
        (0, false),
        (12_345, true),
        (1 << 55, false),
        (just_begun, true),
    ] {
        let _slew = slewing.then(Slew::start).transpose()?;
        let slack = vmm.set_offset(offset)?;
        let (reading, slot) = (vmm.run(0)?, page.slot(0));
        page::expect_true(&slot, reading)?;
        let snapshots = timekeeper.snapshots()?;
        let time_at =
            |offset: u64, counter: u64| page::time_at(&slot, counter.wrapping_add(offset));
        // Where KVM cannot be given an exact offset, one of those that it may have taken must fit.
        let offset = (0..=slack)
            .map(|less| offset.wrapping_sub(less))
            .find(|&offset| snapshots.iter().all(|s| time_at(offset, s.counter) == s.ns))
            .unwrap_or(offset);
        for snapshot in snapshots {
            let time = time_at(offset, snapshot.counter);
            ensure!(
                time == snapshot.ns,
                "the slot gives {time} for {snapshot:?}"
            );
            compared += 1;
        }
        vmm.run(0)?;
        ensure!(
            page.slot(0) == slot,
            "the slot was rewritten with nothing changed"
        );
    }
    note!("{compared} snapshots, all exact");
    Ok(())
}
