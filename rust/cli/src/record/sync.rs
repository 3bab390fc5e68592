// SPDX-License-Identifier: GPL-2.0

//! What a recording needs beside its events: sync records, and where it was made.

use super::instance::Instance;
use crate::{module::Status, sysroot};
use anyhow::{Context, Result};
use pmuclock_analysis::origin::Origin;
use std::fs;

const REQUEST: &str = "/proc/pmuclock/sync";

/// Makes an instance that takes the sync records alone, starting with one of each CPU.
pub fn start() -> Result<Instance> {
    let instance = Instance::create("sync")?;
    instance.write("events/pmuclock/sync/enable", "1")?;
    request()?;
    Ok(instance)
}

/// Has every CPU make a record now. Call it after the last stamp.
pub fn request() -> Result<()> {
    fs::write(sysroot::path(REQUEST), "\n").with_context(|| format!("cannot write to {REQUEST}"))
}

pub fn origin() -> Result<Origin> {
    let read = |file| sysroot::read(file).with_context(|| format!("cannot read {file}"));
    let status = Status::read()?;
    let get = |key| Some(status.as_ref()?.get(key)?.to_owned());
    Ok(Origin {
        hostname: read("/proc/sys/kernel/hostname")?,
        boot_id: read("/proc/sys/kernel/random/boot_id")?,
        host_epoch: get("host.epoch"),
        kvm_host_epoch: get("kvm_host.epoch"),
    })
}
