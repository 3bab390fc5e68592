// SPDX-License-Identifier: GPL-2.0

//! `pmuclock perf`: turns our clocks' names into ids that stock perf takes, and becomes perf.

mod descriptor;
pub mod locate;
pub mod options;
pub mod script;

use crate::device;
use crate::module::Status;
use anyhow::{bail, Context, Result};
use pmuclock_core::clocks::ClockId;
use std::{
    ffi::OsString,
    fs::File,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::{Command, ExitCode},
};

pub const MISSING: &str = "perf is not in PATH: install it (on Debian, the package linux-perf)";

/// Returns only on failure.
pub fn run(mut args: Vec<OsString>) -> Result<ExitCode> {
    let perf = locate::real_perf().context(MISSING)?;
    for value in options::clock_values(&args) {
        let (option, name) = args[value.index].as_bytes().split_at(value.offset);
        // perf itself would take the `=` of `-k=NAME` for a part of the name.
        let name = name.strip_prefix(b"=").unwrap_or(name);
        let lower = name.to_ascii_lowercase();
        let id = match device::named(name) {
            Some(clock) => ClockId::posix_id(descriptor::hand_over(open(clock)?, clock)?),
            // This is ftrace's name for the host's side of `kvm_host`, which perf does not know.
            None if lower == b"mono_raw" || lower == b"clock_mono_raw" => libc::CLOCK_MONOTONIC_RAW,
            None => continue,
        };
        args[value.index] = format!("{}{id}", String::from_utf8_lossy(option)).into();
    }
    let error = Command::new(&perf).args(args).exec();
    Err(error).with_context(|| format!("cannot run {}", perf.display()))
}

/// Opens the clock's device, and warns if its stamps will not be all that they should.
fn open(clock: ClockId) -> Result<File> {
    let (status, name) = (Status::read(), clock.name());
    if let Ok(Some(status)) = &status {
        if let Some(why) = status.get("lacks.perf") {
            bail!("perf cannot use {name} on this kernel, though ftrace may: {why}");
        }
    }
    let device = match (device::open(clock), &status) {
        (Ok(device), _) => device,
        (Err(_), Ok(None)) => bail!("{name} {}", crate::module::NEEDED),
        (Err(_), Ok(Some(status))) if status.state(clock) == "unavailable" => {
            bail!(status.explain(clock))
        }
        (Err(error), _) => {
            let remedy = device::open_remedy(&error);
            bail!("cannot open {}: {error}: {remedy}", device::path(clock));
        }
    };
    match status {
        Ok(Some(status)) => {
            if matches!(status.state(clock), "partial" | "unsynchronised") {
                crate::say!("warning: {}", status.explain(clock));
            }
            if status.get("probes") == Some("disarmed") {
                crate::say!(
                    "warning: kprobes are disarmed, so perf will be refused {name} \
                     (echo 1 > /sys/kernel/debug/kprobes/enabled)"
                );
            }
        }
        Ok(None) => {}
        Err(error) => crate::say!("warning: {error:#}"),
    }
    Ok(device)
}
