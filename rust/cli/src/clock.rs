// SPDX-License-Identifier: GPL-2.0

//! The module's clocks and their devices.

use crate::sysroot;
use std::{fs::File, io, os::fd::RawFd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    pub name: &'static str,
    /// The descriptor on which perf gets the device, and so the id that a perf.data keeps.
    pub descriptor: RawFd,
}

impl Clock {
    pub const CYCLES: Self = Self::new("pmu_cycles", 9);
    pub const RAW: Self = Self::new("pmu_cycles_raw", 8);
    pub const KVM_HOST: Self = Self::new("kvm_host", 7);
    pub const ALL: [Self; 3] = [Self::CYCLES, Self::RAW, Self::KVM_HOST];

    const fn new(name: &'static str, descriptor: RawFd) -> Self {
        Self { name, descriptor }
    }

    /// Looks a name up as perf does its own: in any case, with or without `CLOCK_`.
    pub fn named(name: &[u8]) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let name = name.strip_prefix(b"clock_").unwrap_or(&name);
        Self::ALL.into_iter().find(|c| c.name.as_bytes() == name)
    }

    pub fn device(self) -> String {
        format!("/dev/pmuclock/{}", self.name)
    }

    pub fn open(self) -> io::Result<File> {
        File::open(sysroot::path(&self.device()))
    }

    /// What to do when the module offers the clock, yet [`Self::open`] gave `error`.
    pub fn open_remedy(error: &io::Error) -> &'static str {
        match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "run as root, or get read access to the device (the group pmuclock, where it exists)"
            }
            io::ErrorKind::NotFound => {
                "mount devtmpfs on /dev; in a container, pass /dev/pmuclock through"
            }
            _ => "the module may be loading or unloading: try again, and see dmesg",
        }
    }
}

/// The dynamic POSIX clock id of an open clock device (the kernel's `make_process_cpuclock`).
pub fn clockid(descriptor: RawFd) -> libc::clockid_t {
    const CLOCKFD: libc::clockid_t = 3;
    (!descriptor << 3) | CLOCKFD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_in_recorded_files() {
        assert_eq!(Clock::ALL.map(|c| clockid(c.descriptor)), [-77, -69, -61]);
    }

    #[test]
    fn names_are_spelt_as_perf_allows() {
        assert_eq!(Clock::named(b"CLOCK_PMU_CYCLES_RAW"), Some(Clock::RAW));
        assert_eq!(Clock::named(b"pmu_cycle"), None);
    }
}
