// SPDX-License-Identifier: GPL-2.0

//! `pmuclock perf`: turns our clocks' names into ids that stock perf takes, and becomes perf.

mod descriptor;
pub mod locate;
pub mod options;

use crate::device;
use crate::module::Status;
use anyhow::{anyhow, Context, Result};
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
        let id = match device::named(name) {
            Some(clock) => ClockId::posix_id(descriptor::hand_over(open(clock)?, clock)?),
            // ftrace's name for the host's side of `kvm_host`, which perf does not know.
            None if matches!(
                &name.to_ascii_lowercase()[..],
                b"mono_raw" | b"clock_mono_raw"
            ) =>
            {
                libc::CLOCK_MONOTONIC_RAW
            }
            None => continue,
        };
        args[value.index] = format!("{}{id}", String::from_utf8_lossy(option)).into();
    }
    let error = Command::new(&perf).args(args).exec();
    Err(error).with_context(|| format!("cannot run {}", perf.display()))
}

/// Opens the clock's device, and warns if its stamps will not be all that they should.
fn open(clock: ClockId) -> Result<File> {
    let status = Status::read();
    if let Ok(Some(status)) = &status {
        if let Some(why) = status.get("lacks.perf") {
            let name = clock.name();
            return Err(anyhow!(
                "perf cannot use {name} on this kernel, though ftrace may: {why}"
            ));
        }
    }
    let device = device::open(clock);
    let device = match (device, &status) {
        (Ok(device), _) => device,
        (Err(_), Ok(None)) => {
            return Err(anyhow!(
            "{} needs the pmuclock module: load it (modprobe pmuclock), or see `pmuclock status`",
            clock.name()
        ))
        }
        (Err(_), Ok(Some(status))) if status.state(clock) == "unavailable" => {
            return Err(anyhow!(status.explain(clock)))
        }
        (Err(error), _) => {
            let remedy = device::open_remedy(&error);
            return Err(anyhow!(
                "cannot open {}: {error}: {remedy}",
                device::path(clock)
            ));
        }
    };
    match status {
        Ok(Some(status)) => {
            if matches!(status.state(clock), "partial" | "unsynchronised") {
                crate::say!("warning: {}", status.explain(clock));
            }
            if status.get("probes") == Some("disarmed") {
                crate::say!(
                    "warning: kprobes are disarmed, so perf will be refused {} \
                     (echo 1 > /sys/kernel/debug/kprobes/enabled)",
                    clock.name()
                );
            }
        }
        Ok(None) => {}
        Err(error) => crate::say!("warning: {error:#}"),
    }
    Ok(device)
}
