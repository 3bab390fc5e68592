// SPDX-License-Identifier: GPL-2.0

//! The clocks' devices.

use crate::sysroot;
use pmuclock_core::clocks::ClockId;
use std::{fs::File, io};

/// Looks a name up as perf does its own: in any case, with or without `CLOCK_`.
pub fn named(name: &[u8]) -> Option<ClockId> {
    let name = name.to_ascii_lowercase();
    ClockId::named(name.strip_prefix(b"clock_").unwrap_or(&name))
}

pub fn path(clock: ClockId) -> String {
    format!("/dev/pmuclock/{}", clock.name())
}

pub fn open(clock: ClockId) -> io::Result<File> {
    File::open(sysroot::path(&path(clock)))
}

/// What to do when the module offers the clock, yet [`open`] gave `error`.
pub fn open_remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "run as root, or get read access to the device (the group pmuclock, where it exists)"
        }
        io::ErrorKind::NotFound => {
            "mount devtmpfs on /dev; in a container, pass /dev/pmuclock through"
        }
        io::ErrorKind::ResourceBusy => "the PMU is full: stop a perf session that pins events",
        _ => "the module may be loading or unloading: try again, and see dmesg",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_in_recorded_files() {
        assert_eq!(
            ClockId::ALL.map(|c| ClockId::posix_id(c.descriptor())),
            [-77, -69, -61, -53]
        );
    }

    #[test]
    fn names_are_spelt_as_perf_allows() {
        assert_eq!(named(b"CLOCK_PMU_CYCLES_RAW"), Some(ClockId::CyclesRaw));
        assert_eq!(named(b"pmu_cycle"), None);
    }
}
