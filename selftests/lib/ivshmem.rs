// SPDX-License-Identifier: GPL-2.0

//! This machine's ivshmem devices, through sysfs.

use crate::{file, mapping::Mapping};
use anyhow::Result;
use std::fs;

const DEVICES: &str = "/sys/bus/pci/devices";

/// A device, by its PCI address.
pub struct Ivshmem(pub String);

impl Ivshmem {
    pub fn all() -> Vec<Self> {
        let mut devices = Vec::from_iter(file::names(DEVICES).into_iter().map(Self));
        devices.retain(|device| {
            let id = |name| file::read(device.path(name)).unwrap_or_default();
            id("vendor") == "0x1af4" && id("device") == "0x1110"
        });
        devices
    }

    pub fn path(&self, name: &str) -> String {
        format!("{DEVICES}/{}/{name}", self.0)
    }

    pub fn bytes(&self) -> usize {
        fs::metadata(self.path("resource2")).map_or(0, |memory| memory.len() as usize)
    }

    pub fn is_bound(&self) -> bool {
        file::exists(self.path("driver"))
    }

    /// A driver that claims the device revokes this, unless the kernel has `iomem=relaxed`.
    pub fn map(&self) -> Result<Mapping> {
        if file::read(self.path("enable"))? == "0" {
            file::write(self.path("enable"), "1")?;
        }
        let memory = file::open_read_write(self.path("resource2"))?;
        Mapping::writable(&memory, self.bytes())
    }
}
