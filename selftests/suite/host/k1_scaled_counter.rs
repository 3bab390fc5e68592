// SPDX-License-Identifier: GPL-2.0

//! The slot of a vCPU whose TSC runs at another rate is right to the nanosecond, give or take one
//! count of that TSC.

use testlib::{prelude::*, timekeeper};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::File(timekeeper::BTF)]);

#[cfg(target_arch = "aarch64")]
fn run() -> Result<()> {
    bail!(Skip("arm64 does not scale its counter"))
}

#[cfg(target_arch = "x86_64")]
fn run() -> Result<()> {
    use testlib::{
        page::{self, Page},
        vmm::Vmm,
    };

    const OFFSET: u64 = 1 << 50;
    module::load()?;
    let (page, vmm) = (Page::map(page::BYTES)?, Vmm::new(&[0])?);
    ensure!(vmm.can_scale()?, Skip("needs a CPU that scales the TSC"));
    let (timekeeper, host_khz) = (timekeeper::Timekeeper::probe()?, vmm.khz(0)?);
    let bits = if file::exists("/sys/module/kvm_amd") {
        32
    } else {
        48
    };
    for khz in [host_khz / 3, host_khz * 7 / 5, host_khz * 4] {
        vmm.set_khz(0, khz)?;
        vmm.set_offset(OFFSET)?;
        let reading = vmm.run(0)?;
        let (slot, ratio) = (
            page.slot(0),
            (u128::from(khz) << bits) / u128::from(host_khz),
        );
        page::expect_true(&slot, reading)?;
        let mut worst = 0;
        for snapshot in timekeeper.snapshots()? {
            let counter = OFFSET + ((u128::from(snapshot.counter) * ratio) >> bits) as u64;
            worst = worst.max(page::time_at(&slot, counter).abs_diff(snapshot.ns));
        }
        note!("{khz} kHz on {host_khz}: at most {worst} ns out");
        ensure!(
            worst <= 1_000_000u64.div_ceil(khz),
            "that is more than a count"
        );
    }
    Ok(())
}
