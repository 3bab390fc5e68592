// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record --guest`, and its report.

use crate::nested::{Guest, Options};
use crate::{file, need::Need, profile};
use anyhow::{ensure, Context, Result};
use serde_json::Value;
use std::process::Command;

pub const NEEDS: &[Need] = &[
    Need::Guest,
    Need::TwoCpus,
    Need::Program("pmuclock"),
    Need::Program("busybox"),
];

/// Boots a guest that can be recorded, and has these programs too.
pub fn boot(cpus: &str, programs: &[&str]) -> Result<Guest> {
    let mut guest = Guest::boot(Options {
        cpus,
        programs: &[&["pmuclock", "busybox"], programs].concat(),
        login: true,
        ..Options::default()
    })?;
    guest.await_status("kvm_host.state", "synchronised")?;
    Ok(guest)
}

/// Records these guests into `output`. Add further options, and the workload.
pub fn record(guests: &mut [&mut Guest], output: &str) -> Result<Command> {
    let mut command = Command::new("pmuclock");
    command.args(["record", "--guest-timeout", "900", "-o", output]);
    for guest in guests {
        command.arg("--guest").arg(guest.login()?);
    }
    Ok(command)
}

/// What `report --exits --json` prints.
pub fn exits(file: &str) -> Result<Value> {
    let json = profile::run(&format!("pmuclock report --exits --json {file}"))?;
    Ok(serde_json::from_str(&json)?)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// The sum of one key over some objects.
pub fn sum<'a>(items: impl Iterator<Item = &'a Value>, key: &str) -> u64 {
    items.filter_map(|item| item[key].as_u64()).sum()
}

pub fn expect_close(what: &str, found: u64, truth: u64) -> Result<()> {
    let off = 100.0 * (found as f64 / truth as f64 - 1.0);
    crate::note!("{what}: {found} for {truth}, {off:+.2}%");
    ensure!(off.abs() <= 5.0, "that is more than 5% off");
    Ok(())
}

/// In a guest, the configuration space of the page's device. Each read of it exits to the VMM.
pub fn config_space() -> Result<String> {
    let folder = "/sys/bus/pci/drivers/pmuclock";
    let device = file::names(folder)
        .into_iter()
        .find(|name| name.contains(':'));
    Ok(format!("{folder}/{}/config", device.context("no device")?))
}
