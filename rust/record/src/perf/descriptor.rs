// SPDX-License-Identifier: GPL-2.0

//! Puts a clock's device on the descriptor that names the clock.
//!
//! A descriptor that the caller left open belongs to the workload, so it is never replaced.
//! The device then goes ten higher, and the last digit still names the clock.

use anyhow::{Context, Result};
use nix::fcntl::{fcntl, FcntlArg, FdFlag};
use pmuclock_core::clocks::ClockId;
use std::{
    fs::{self, File},
    io,
    os::fd::{AsRawFd, IntoRawFd, RawFd},
    os::unix::fs::MetadataExt,
};

const STRIDE: RawFd = 10;

/// Leaves `device` open across `exec`, and returns its descriptor.
pub fn hand_over(device: File, clock: ClockId) -> Result<RawFd> {
    let (name, usual) = (clock.name(), clock.descriptor());
    let descriptor = place(device, usual).with_context(|| {
        format!("no descriptor is free for {name}: close descriptor {usual}, or raise `ulimit -n`")
    })?;
    if descriptor != usual {
        let id = ClockId::posix_id(descriptor);
        crate::say!(
            "descriptor {usual} is in use, so {name} takes descriptor {descriptor} (clockid {id})"
        );
    }
    Ok(descriptor)
}

fn place(device: File, mut wanted: RawFd) -> io::Result<RawFd> {
    loop {
        if device.as_raw_fd() == wanted {
            fcntl(&device, FcntlArg::F_SETFD(FdFlag::empty()))?;
            return Ok(device.into_raw_fd());
        }
        // This takes the lowest free descriptor from `wanted` on, and never replaces one.
        let copy = fcntl(&device, FcntlArg::F_DUPFD(wanted))?;
        if copy == wanted {
            return Ok(copy);
        }
        nix::unistd::close(copy)?;
        if holds(wanted, &device) {
            return Ok(wanted);
        }
        wanted += STRIDE;
    }
}

/// Whether `descriptor` is open on the same device already, as under another `pmuclock perf`.
fn holds(descriptor: RawFd, device: &File) -> bool {
    let theirs = fs::metadata(format!("/proc/self/fd/{descriptor}"));
    matches!((theirs, device.metadata()), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}
