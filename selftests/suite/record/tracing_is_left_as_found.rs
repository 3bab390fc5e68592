// SPDX-License-Identifier: GPL-2.0

//! However `pmuclock record` ends, somebody else's tracing is as it was, and the module can go.

use crate::Test;
use nix::sys::signal::Signal;
use testlib::{
    prelude::*,
    profile::refused,
    trace::{self, Recorder},
    tracefs::ROOT,
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(900).disruptive();

const SETTINGS: [&str; 10] = [
    "set_graph_function",
    "current_tracer",
    "tracing_on",
    "trace_clock",
    "trace_options",
    "set_event",
    "set_ftrace_pid",
    "saved_cmdlines_size",
    "/proc/sys/kernel/ftrace_enabled",
    "/proc/sys/kernel/kptr_restrict",
];

fn state() -> Result<Vec<String>> {
    let read = |name| file::read(std::path::Path::new(ROOT).join(name));
    let mut state: Vec<_> = SETTINGS.into_iter().map(read).collect::<Result<_>>()?;
    state.extend(file::names(format!("{ROOT}/instances")));
    state.push(read("trace")?.contains("theirs").to_string());
    state.push(status::get("unload")?);
    Ok(state)
}

fn run() -> Result<()> {
    module::load()?;
    let choice = format!("{ROOT}/set_graph_function");
    undo::set(&format!("{ROOT}/tracing_on"), "1")?;
    undo::set(&format!("{ROOT}/events/module/module_request/enable"), "1")?;
    file::write(format!("{ROOT}/trace_marker"), "theirs")?;
    file::write(&choice, "vfs_write\n")?;
    let result = endings();
    file::write(&choice, "").and(result)
}

fn endings() -> Result<()> {
    let before = state()?;
    let expect_unchanged = |files: &[&str]| {
        let (after, found) = (state()?, trace::files());
        ensure!(after == before, "{before:#?} became {after:#?}");
        ensure!(found == files, "it left {found:?}");
        Ok(())
    };
    for (options, phrase) in [
        ("-g no_such -- true", "no traceable function \"no_such\""),
        ("-g read_zero:traceoff -- true", "no traceable function"),
        ("-g read_zero -e no:such -- true", "no:such"),
        (
            "-e sched_process_exit -- no-such-program",
            "cannot run no-such-program",
        ),
        ("--pid 4200000", "no process 4200000"),
        ("-o . -- true", "exists"),
    ] {
        refused(&format!("pmuclock record {options}"), &[phrase])?;
        expect_unchanged(&[])?;
    }

    let recorder = Recorder::of_self("-g read_zero")?;
    refused(
        "pmuclock record -g vfs_read -o second -- true",
        &["another pmuclock record"],
    )?;
    recorder.end(Signal::SIGTERM)?;
    expect_unchanged(&["trace.dat"])?;

    Recorder::of_self("-g read_zero -o killed")?.end(Signal::SIGKILL)?;
    // trace-cmd goes on to write its file, which takes long under emulation.
    let tidy = || {
        wait::until("tidying", || {
            Ok(state()? == before && trace::files().len() == 2)
        })
    };
    tidy().or_else(|_| tidy()).or_else(|_| tidy())?;
    module::unload()
}
