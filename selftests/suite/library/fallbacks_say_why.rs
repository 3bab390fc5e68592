// SPDX-License-Identifier: GPL-2.0

//! Whatever keeps reads from being direct is named, and values stay right. Errors name their cause.

use std::{fs, os::unix::fs::PermissionsExt};
use testlib::library::{self, Mode, Reader, Reason};
use testlib::{prelude::*, process::as_nobody};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

fn expect(mode: Mode) -> Result<()> {
    let reader = Reader::open(CYCLES)?;
    note!("{}", reader.mode());
    library::expect_mode(&reader, mode)?;
    library::expect_agreement(&reader, &Device::open(CYCLES)?, 100).map(drop)
}

fn expect_error(name: &str, errno: Errno, words: &str) -> Result<()> {
    let error = Reader::open(name).err().context("it opened")?;
    ensure!(
        error.errno() == errno as i32 && error.to_string().contains(words),
        "{name}: {error}"
    );
    Ok(())
}

fn run() -> Result<()> {
    expect_error(CYCLES, Errno::ENOENT, "load the module")?;
    module::load()?;
    expect_error("../null", Errno::EINVAL, "pmu_cycles_raw")?;
    library::direct(CYCLES)?;

    // As the udev rule does for a group.
    fs::set_permissions(Device::path(CYCLES), fs::Permissions::from_mode(0o644))?;
    as_nobody(|| expect_error(RAW, Errno::EACCES, "group pmuclock"))?;
    undo::set(PARANOID, "2")?;
    as_nobody(|| expect(Mode::Direct))?;
    // Only some distributions' kernels have a level that refuses everything.
    undo::set(PARANOID, "3")?;
    as_nobody(|| match Attr::cycles().user_only().on_thread() {
        Ok(_) => expect(Mode::Direct),
        Err(_) => expect(Mode::SystemCall(Reason::PerfRefused)),
    })
}
