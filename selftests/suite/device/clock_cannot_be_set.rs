// SPDX-License-Identifier: GPL-2.0

//! The devices are POSIX clocks of one cycle's resolution, which not even root can set.

use nix::{sys::time::TimeSpec, time::ClockId};
use testlib::clock;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    for name in CYCLE_CLOCKS {
        let device = file::open_read_write(Device::path(name))?;
        let id = ClockId::from_raw(clock::id_of(&device));
        ensure!(
            id.res()? == TimeSpec::new(0, 1),
            "the resolution is {}",
            id.res()?
        );
        ensure!(
            id.now()?.tv_nsec() < 1_000_000_000,
            "a timespec out of range"
        );
        let set = id.set_time(TimeSpec::new(1, 0)).context("clock_settime");
        refused("setting the clock", set, &[Errno::EOPNOTSUPP])?;
    }
    Ok(())
}
