// SPDX-License-Identifier: GPL-2.0

//! A recording is whole though a CPU comes online, the kernel's symbols change, and its helper is
//! killed. A process whose name is not UTF-8 is followed like any other.

use nix::sys::signal::{kill, Signal};
use std::fs;
use testlib::{
    prelude::*,
    profile,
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
    Report::of("trace.dat")?.expect_calls("read_zero", 2001)?;
    trace::expect_same_reading("trace.dat")?;

    // The library's first use changes the symbols.
    profile::run("pmuclock record -g vfs_read -o library -- pmuclock-example-region")?;
    Report::of("library")?.row("vfs_read")?;

    profile::run("modprobe -r binfmt_misc")?;
    profile::run("pmuclock record -g vfs_read -o module -- modprobe binfmt_misc")?;
    let symbols = pmuclock_formats::tracedat::TraceDat::open("module".as_ref())?.symbols;
    ensure!(
        symbols.address("load_misc_binary").is_some(),
        "the new module has no symbols"
    );
    profile::run("modprobe -r binfmt_misc").map(drop)
}
