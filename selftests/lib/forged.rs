// SPDX-License-Identifier: GPL-2.0

//! Lets a test stand in for the host, by writing the host's page into a spare ivshmem device.

use crate::{
    clock::{counter, nanoseconds, Device, KVM_HOST},
    cpu, file,
    ivshmem::Ivshmem,
    library::{self, Mode, Reader},
    page::{self, Block, Page},
    status, wait,
};
use anyhow::{ensure, Context, Result};
use std::{env, sync::atomic::Ordering::SeqCst};

/// The one device that tests may overwrite, if this VM was started with it.
pub fn device() -> Option<Ivshmem> {
    env::var_os("PMUCLOCK_SPARE_IVSHMEM")?;
    let [device] = Ivshmem::all().try_into().ok()?;
    Some(device)
}

/// The counter's rate as a slope, to a fraction of a percent.
fn slope(at_1_ghz: u64) -> u64 {
    let pair = || {
        let tries = (0..8).map(|_| (counter(), nanoseconds(), counter()));
        let narrowest = tries.min_by_key(|(before, _, after)| after - before);
        narrowest.expect("there were eight")
    };
    let start = pair();
    wait::sleep(wait::ms(20));
    let end = pair();
    (u128::from(at_1_ghz) * u128::from(end.1 - start.1) / u128::from(end.0 - start.0)) as u64
}

pub struct Forged {
    pub page: Page,
    pub device: Ivshmem,
    /// What [`Self::restore`] writes.
    pub header: Block,
    pub slot: Block,
}

impl Forged {
    /// Writes the version 1 fixture, with a slot for each CPU.
    pub fn new() -> Result<Self> {
        let device = device().context("no spare ivshmem device")?;
        let page = Page(device.map()?);
        let [header, mut slot] = page::version_1();
        slot[page::SLOPE] = slope(slot[page::SLOPE]);
        let forged = Self {
            page,
            device,
            header,
            slot,
        };
        forged.erase();
        forged.restore();
        Ok(forged)
    }

    fn erase(&self) {
        let words = self.page.0.words();
        words.iter().for_each(|word| word.store(0, SeqCst));
    }

    pub fn restore(&self) {
        self.set_slots(self.slot);
        self.page.set_header(self.header);
    }

    /// QEMU's CPUs have their numbers as ids, unless it is given a topology.
    pub fn set_slots(&self, mut slot: Block) {
        for cpu in cpu::list("possible") {
            slot[page::ID] = cpu as u64;
            self.page.set_slot(cpu, slot);
        }
    }

    /// Unplugs or plugs the device, as far as the module can tell.
    pub fn set_bound(&self, bound: bool) -> Result<()> {
        let verb = if bound { "bind" } else { "unbind" };
        let path = format!("/sys/bus/pci/drivers/pmuclock/{verb}");
        file::write(path, &self.device.0)
    }

    /// Waits until the clock is synchronised, and expects it to be the page's time on every CPU, in the
    /// kernel and in the library.
    pub fn expect_followed(&self) -> Result<()> {
        status::wait_for("kvm_host.state", "synchronised")?;
        wait::until("the device", || Ok(file::exists(Device::path(KVM_HOST))))?;
        let (clock, all) = (Device::open(KVM_HOST)?, cpu::online());
        let reader = Reader::open(KVM_HOST)?;
        for &cpu in &all {
            cpu::pin(cpu)?;
            library::expect_mode(&reader, Mode::Direct)?;
            for _ in 0..100 {
                self.expect_exact(|| clock.read())?;
                self.expect_exact(|| Ok(reader.read()?))?;
            }
        }
        cpu::allow(&all)
    }

    /// Expects that `read` gives the page's time at a counter value during the call.
    pub fn expect_exact(&self, read: impl FnOnce() -> Result<u64>) -> Result<()> {
        let (first, stamp, second) = (counter(), read()?, counter());
        let range = page::time_at(&self.slot, first)..=page::time_at(&self.slot, second);
        ensure!(range.contains(&stamp), "{stamp} is not in {range:?}");
        Ok(())
    }
}

/// A page that was left behind would give the next test a clock that it does not expect.
impl Drop for Forged {
    fn drop(&mut self) {
        self.erase();
    }
}
