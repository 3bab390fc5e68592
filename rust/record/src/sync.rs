// SPDX-License-Identifier: GPL-2.0

//! What a recording needs beside its events: sync records, and where it was made.

use super::{instance::Instance, Args};
use crate::{device, module::Status, sysroot};
use anyhow::{bail, Context, Result};
use pmuclock_core::clocks::ClockId;
use pmuclock_formats::{origin::Origin, sync::Timebase};
use std::fs::{self, File};

const REQUEST: &str = "/proc/pmuclock/sync";

/// Fails if the module is not loaded, or does not offer `clock`.
pub fn check_ready(clock: Timebase) -> Result<()> {
    let status = Status::read()?.with_context(|| format!("recording {}", crate::module::NEEDED))?;
    match ClockId::named(clock.name().as_bytes()) {
        Some(device) if status.state(device) == "unavailable" => bail!(status.explain(device)),
        _ => Ok(()),
    }
}

/// `pmu_instructions` takes its counters only when it is selected, and selecting it cannot fail. So
/// this fails afterwards if it did not get them.
pub fn check_counting(clock: Timebase) -> Result<()> {
    let (status, instructions) = (Status::read()?, ClockId::Instructions);
    match status.filter(|_| clock == Timebase::Module(instructions)) {
        Some(status) if status.state(instructions) != "counting" => {
            bail!(status.explain(instructions))
        }
        _ => Ok(()),
    }
}

/// Keeps `pmu_instructions` counting while the result lives, so that the first sync records and the
/// last have it too. Other clocks need nothing of the kind.
pub fn hold(clock: Timebase) -> Result<Option<File>> {
    let instructions = ClockId::Instructions;
    let held = (clock == Timebase::Module(instructions)).then(|| device::open(instructions));
    held.transpose()
        .with_context(|| format!("cannot start {clock} (see `pmuclock status`)"))
}

/// Has `instance` take the sync records, starting with one of each CPU.
pub fn enable(args: &Args, instance: &Instance) -> Result<()> {
    if let Some(kb) = args.sync_buffer_kb {
        let sized = instance.write("buffer_size_kb", &kb.to_string());
        sized.context("use a smaller --sync-buffer-kb")?;
    }
    instance.write("events/pmuclock/sync/enable", "1")?;
    request()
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

/// How many times programs have begun or ended a region since the module was loaded.
pub fn regions_reported() -> Option<String> {
    Some(Status::read().ok()??.get("regions.reported")?.into())
}
