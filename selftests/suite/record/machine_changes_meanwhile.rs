// SPDX-License-Identifier: GPL-2.0

//! A recording is whole though a CPU comes online, the kernel's symbols change, and its helper is
//! killed. A process whose name is not UTF-8 is followed like any other.

use crate::Test;
use nix::sys::signal::{kill, Signal};
use std::{fs, process::Command};
use testlib::{
    prelude::*,
    programs::read_zeros,
    trace::{self, Recorder, Report},
};

pub const TEST: Test = Test::new(run, NEEDS).timeout(600).disruptive();
const NEEDS: &[Need] = &[Need::Pmu, Need::Hotplug, Need::Program("trace-cmd")];

fn run() -> Result<()> {
    module::load()?;
    let last = cpu::last();
    cpu::set_online(last, false)?;
    fs::write("/proc/self/comm", b"caf\xe9")?;
    let recorder = Recorder::of_self("-g read_zero")?;
    read_zeros(1000, 1)?;
    kill(recorder.helper()?, Signal::SIGKILL)?;
    // Long enough for a recorder that has lost sight of this process to end.
    wait::sleep(ms(600));
    cpu::set_online(last, true)?;
    status::wait_for(&format!("{CYCLES}.cpu{last}"), "counting")?;
    cpu::pin(last)?;
    wait::spin(ms(30));
    read_zeros(1001, 1)?;
    recorder.stop()?;
    let report = Report::of("trace.dat")?;
    let row = report.row("read_zero")?;
    ensure!(
        row["calls"] == 2001 && report.warnings.is_empty(),
        "{row:?} {}",
        report.warnings
    );
    trace::expect_same_reading("trace.dat")?;

    // The library's first use changes the symbols.
    let mut record = Command::new("pmuclock");
    record.args("record -g vfs_read -o library -- pmuclock-example-region".split(' '));
    process::output(&mut record)?;
    Report::of("library")?.row("vfs_read")?;

    process::output(Command::new("modprobe").args(["-r", "binfmt_misc"]))?;
    let mut record = Command::new("pmuclock");
    record.args([
        "record",
        "-g",
        "vfs_read",
        "-o",
        "module",
        "--",
        "modprobe",
        "binfmt_misc",
    ]);
    process::output(&mut record)?;
    let symbols = pmuclock_formats::tracedat::TraceDat::open("module".as_ref())?.symbols;
    ensure!(
        symbols.address("load_misc_binary").is_some(),
        "the new module has no symbols"
    );
    process::output(Command::new("modprobe").args(["-r", "binfmt_misc"])).map(drop)
}
