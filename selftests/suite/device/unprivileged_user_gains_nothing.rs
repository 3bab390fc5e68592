// SPDX-License-Identifier: GPL-2.0

//! A user who cannot open the devices gets no count by any other way.

use std::{fs, os::unix::fs::MetadataExt};
use testlib::clock;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn try_every_way(handed_down: Device) -> Result<()> {
    status::expect("format", "1")?;
    refused("rmmod", module::unload(), &[Errno::EPERM])?;
    let own = Attr::cpu_clock().user_only();
    own.on_thread().context("the control, with no clock")?;

    // An inherited descriptor lets the user use the clock, but gives no further rights in perf.
    let id = handed_down.id();
    refused(
        "a CPU-wide event",
        own.clock(id).on_cpu(cpu::first()),
        &[Errno::EACCES],
    )?;
    drop(handed_down);
    refused(
        "the parent's id",
        own.clock(id).on_thread(),
        &[Errno::EINVAL],
    )?;

    for name in CYCLE_CLOCKS {
        refused(name, Device::open(name), &[Errno::EACCES])?;
        // Anyone may have this kind of descriptor on any file.
        let path = file::open_with(nix::libc::O_PATH, Device::path(name))?;
        refused(
            "O_PATH",
            own.clock(clock::id_of(&path)).on_thread(),
            &[Errno::EINVAL],
        )?;
    }
    Ok(())
}

fn run() -> Result<()> {
    undo::set("/proc/sys/kernel/perf_event_paranoid", "2")?;
    module::load()?;
    for name in CYCLE_CLOCKS {
        let device = fs::metadata(Device::path(name))?;
        // The udev rule may have granted a group.
        let open_to = if device.gid() == 0 { 0o077 } else { 0o007 };
        ensure!(
            device.uid() == 0 && device.mode() & open_to == 0,
            "mode {:o}",
            device.mode()
        );
    }
    let mut clock = Some(Device::open(CYCLES)?);
    process::as_nobody(|| try_every_way(clock.take().context("no clock")?))
}
