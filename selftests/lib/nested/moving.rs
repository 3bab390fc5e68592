// SPDX-License-Identifier: GPL-2.0

//! Hot plug and migration, by the steps of Documentation/kvm.md.

use super::Guest;
use crate::{file, process, sandbox, wait};
use anyhow::{ensure, Result};

impl Guest {
    /// Runs `pmuclock vm` on this guest.
    pub fn vm(&mut self, words: &str) -> Result<()> {
        let socket = self.machine.qmp.display();
        process::run(&mut process::command(&format!(
            "pmuclock vm {words} --qmp {socket}"
        )))
    }

    /// Plugs in the host's page, as the device `pmuclock`.
    pub fn plug_page(&mut self) -> Result<()> {
        self.fill_slot(|guest| guest.vm("attach"))
    }

    /// `backend` is as `-object` takes it, and is called `id` too.
    pub fn plug(&mut self, id: &str, backend: &str) -> Result<()> {
        self.monitor(&format!("object_add {backend}"))?;
        let device = format!("ivshmem-plain,id={id},memdev={id},bus={}", self.machine.bus);
        self.fill_slot(|guest| guest.monitor(&format!("device_add {device}")))
    }

    fn fill_slot(&mut self, plug: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if cfg!(target_arch = "aarch64") {
            // Let the slot finish powering off.
            self.call((), |()| {
                wait::sleep(wait::ms(2000));
                Ok(())
            })?;
        }
        plug(self)?;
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
