// SPDX-License-Identifier: GPL-2.0

//! Hot plug and migration, by the steps of Documentation/kvm.md.

use super::{vm_args, Guest};
use crate::{file, sandbox, wait};
use anyhow::{ensure, Context, Result};

impl Guest {
    /// Plugs in the host's page, as the device `pmuclock`.
    pub fn plug_page(&mut self) -> Result<()> {
        let arguments = vm_args(self.machine.bus)?;
        let backend = arguments.split(' ').nth(1).context("no backend")?;
        self.plug("pmuclock", backend)
    }

    /// `backend` is as `-object` takes it, and is called `id` too.
    pub fn plug(&mut self, id: &str, backend: &str) -> Result<()> {
        self.monitor(&format!("object_add {backend}"))?;
        if cfg!(target_arch = "aarch64") {
            // Let the slot finish powering off.
            self.call((), |()| {
                wait::sleep(wait::ms(2000));
                Ok(())
            })?;
        }
        self.monitor(&format!(
            "device_add ivshmem-plain,id={id},memdev={id},bus={}",
            self.machine.bus
        ))?;
        if cfg!(target_arch = "aarch64") {
            // A PCIe slot blinks for five seconds before it acts, and may have missed the device.
            self.call((), |()| {
                wait::sleep(wait::ms(6000));
                for slot in file::names("/sys/bus/pci/slots") {
                    // A slot that is empty, or on already, refuses.
                    let _ = file::write(format!("/sys/bus/pci/slots/{slot}/power"), "1");
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Follows `device_del`. QEMU 10.0 aborts if a second device uses an unplugged one's backend.
    pub fn drop_backend(&mut self, id: &str) -> Result<()> {
        let gone = || Ok(self.monitor(&format!("object_del {id}")).is_ok());
        wait::until("QEMU to drop the device", gone)?;
        // Until the memory is freed, a migration would send it to a QEMU that has no place for it.
        let freed = || Ok(!self.info("ramblock")?.contains(&format!("/{id} ")));
        wait::until("QEMU to free its memory", freed).map(drop)
    }

    /// Moves the guest, through a file, to a QEMU that has no page. `between` runs while there is none.
    pub fn migrate(&mut self, between: impl FnOnce() -> Result<()>) -> Result<()> {
        let uri = format!("file:{}", sandbox::path("migration").display());
        self.monitor(&format!("migrate -d \"{uri}\""))?;
        self.await_state("postmigrate")?;
        self.qemu.kill()?;
        self.qemu.wait()?;
        between()?;
        (self.qemu, self.monitor) = self.machine.start(&["-incoming", &uri])?;
        self.await_state("running")
    }

    fn await_state(&mut self, state: &str) -> Result<()> {
        loop {
            let (status, migration) = (self.info("status"), self.info("migrate"));
            self.expect_alive()?;
            if status?.contains(state) {
                return Ok(());
            }
            let migration = migration?;
            ensure!(!migration.contains("failed"), "{migration}");
            wait::sleep(wait::ms(200));
        }
    }
}
