// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the clocks of the pmuclock kernel module: `pmu_cycles`, `pmu_cycles_raw` and `kvm_host`.
//!
//! A value is the one that ftrace or perf would stamp an event with, there and then.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod capi;
mod device;
mod error;

pub use error::Error;

use device::{Device, Kind};

/// An open clock, which any thread, signal handler or forked child may read.
///
/// It owns a file descriptor, which is closed on `exec`, and keeps the module loaded.
#[derive(Debug)]
pub struct Clock {
    kind: Kind,
    device: Device,
}

impl Clock {
    /// Opens `pmu_cycles`, `pmu_cycles_raw` or `kvm_host`.
    pub fn open(name: &str) -> Result<Self, Error> {
        let kind = Kind::named(name).ok_or(Error(libc::EINVAL))?;
        let device = Device::open(kind)?;
        Ok(Self { kind, device })
    }

    /// The clock's value. It neither locks nor allocates, and leaves `errno` alone.
    #[inline]
    pub fn read(&self) -> Result<u64, Error> {
        self.device.read()
    }

    /// The bit for the `flags` in the header of a jitdump that is stamped with this clock.
    pub fn jitdump_flag(&self) -> u64 {
        1 << (32 + self.kind as u32)
    }
}
