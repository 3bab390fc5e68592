// SPDX-License-Identifier: GPL-2.0

//! A recording of a command has its children's calls and its markers, and nobody else's calls. It
//! ends with the command's status, and trace-cmd reads it. With `--all` it has everybody's.

use pmuclock_formats::tracedat::TraceDat;
use std::{fs::File, io::Read};
use testlib::{
    prelude::*,
    profile,
    trace::{self, Report},
    tracefs::ROOT,
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let _bystander = Child::repeat(|| {
        wait::sleep(ms(20));
        Ok(File::open("/dev/zero")?.read_exact(&mut [0])?)
    })?;
    let script = format!(
        "dd if=/dev/zero of=/dev/null bs=1 count=77 status=none; sleep 0.3; \
         echo halfway >{ROOT}/trace_marker; exit 3"
    );
    let record = |options: &str| {
        let line = format!("pmuclock record --graph read_zero {options} -- sh -c");
        let output = process::command(&line).arg(&script).output()?;
        ensure!(output.status.code() == Some(3), "{output:?}");
        Ok(())
    };
    record("-e sched_process_exit")?;
    Report::of("trace.dat")?.expect_calls("read_zero", 77)?;
    trace::expect_same_reading("trace.dat")?;
    let text = profile::run("trace-cmd report")?;
    for phrase in ["halfway", "sched_process_exit", "read_zero"] {
        ensure!(text.contains(phrase), "trace-cmd shows no {phrase}");
    }
    let note = TraceDat::open("trace.dat".as_ref())?
        .note
        .context("no note")?;
    let boot_id = file::read("/proc/sys/kernel/random/boot_id")?;
    ensure!(note.complete && note.origin.boot_id == boot_id, "{note:?}");
    ensure!(
        note.origin.host_epoch == Some(status::get("host.epoch")?),
        "{note:?}"
    );

    record("--all -o all.dat")?;
    let calls = Report::of("all.dat")?.row("read_zero")?["calls"];
    ensure!(calls > 77, "{calls} calls in the whole system");
    ensure!(
        trace::files() == ["all.dat", "trace.dat"],
        "{:?}",
        trace::files()
    );
    Ok(())
}
