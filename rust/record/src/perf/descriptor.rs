// SPDX-License-Identifier: GPL-2.0

//! Puts a clock's device on the descriptor that names the clock.
//!
//! A descriptor that the caller left open belongs to the workload, so it is never replaced.
//! The device then goes ten higher, and the last digit still names the clock.

use anyhow::{Context, Result};
use pmuclock_core::clocks::ClockId;
use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
};

const STRIDE: RawFd = 10;

/// Leaves `device` open across `exec`, and returns its descriptor.
pub fn hand_over(device: File, clock: ClockId) -> Result<RawFd> {
    let descriptor = place(device, clock.descriptor()).with_context(|| {
        format!(
            "no descriptor is free for {}: close descriptor {}, or raise `ulimit -n`",
            clock.name(),
            clock.descriptor()
        )
    })?;
    if descriptor != clock.descriptor() {
        crate::say!(
            "descriptor {} is in use, so {} takes descriptor {descriptor} (clockid {})",
            clock.descriptor(),
            clock.name(),
            ClockId::posix_id(descriptor)
        );
    }
    Ok(descriptor)
}

fn place(device: File, mut wanted: RawFd) -> io::Result<RawFd> {
    loop {
        if device.as_raw_fd() == wanted {
            // SAFETY: F_SETFD takes no pointer, and changes only a descriptor that we own.
            check(unsafe { libc::fcntl(wanted, libc::F_SETFD, 0) })?;
            return Ok(device.into_raw_fd());
        }
        // SAFETY: F_DUPFD takes no pointer, and replaces no open descriptor.
        let copy = check(unsafe { libc::fcntl(device.as_raw_fd(), libc::F_DUPFD, wanted) })?;
        // SAFETY: `copy` was just opened, and has no other owner.
        let copy = unsafe { OwnedFd::from_raw_fd(copy) };
        if copy.as_raw_fd() == wanted {
            return Ok(copy.into_raw_fd());
        }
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

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}
