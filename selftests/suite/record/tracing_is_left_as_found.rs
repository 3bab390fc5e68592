// SPDX-License-Identifier: GPL-2.0

//! However `pmuclock record` ends, somebody else's tracing is as it was, and the module can go.

use nix::sys::signal::{kill, Signal};
use pmuclock_formats::tracedat::TraceDat;
use testlib::{
    prelude::*,
    profile::refused,
    trace::{self, Recorder},
    tracefs::{self, ROOT},
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(1800).disruptive();

const SETTINGS: [&str; 16] = [
    "buffer_size_kb",
    "tracing_cpumask",
    "set_event_pid",
    "set_event_notrace_pid",
    "set_ftrace_notrace_pid",
    "options/funcgraph-irqs",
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
    let read = |name| file::read(tracefs::path(name));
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
    file::write(format!("{ROOT}/buffer_size_kb"), "200")?;
    file::write(&choice, "vfs_write\n")?;
    let result = beside_others();
    file::write(format!("{ROOT}/trace"), "")?;
    file::write(&choice, "").and(result)?;
    module::unload()
}

fn beside_others() -> Result<()> {
    let event = format!("{ROOT}/events/module/module_request/enable");
    undo::set(&event, "1")?;
    file::write(format!("{ROOT}/trace_marker"), "theirs")?;
    if Instance::new()?
        .read("available_tracers")?
        .contains("function_graph")
    {
        endings()?;
    } else {
        // Only the top-level buffer would do, and it is theirs.
        let before = state()?;
        refused(
            "pmuclock record -g read_zero -- true",
            &["top-level", "set_event"],
        )?;
        ensure!(state()? == before, "the refusal changed something");
    }
    if file::exists(format!("{ROOT}/options/copy_trace_marker")) {
        return Ok(());
    }
    // This kernel cannot copy markers to an instance. So once the other user's event is off, a
    // recording borrows the top-level buffer, provided that it is empty.
    file::write(&event, "0")?;
    file::write(format!("{ROOT}/set_graph_function"), "")?;
    trace::files().iter().try_for_each(std::fs::remove_file)?;
    let mut record = process::command("pmuclock record -e sched_process_exit -- true");
    let (status, _, said) = process::capture(&mut record)?;
    ensure!(status.success(), "{said}");
    ensure!(
        said.contains("lack programs' markers") && said.contains("holds events"),
        "{said}"
    );
    ensure!(
        file::read(format!("{ROOT}/trace"))?.contains("theirs"),
        "their event is gone"
    );
    file::write(format!("{ROOT}/trace"), "")?;
    trace::files().iter().try_for_each(std::fs::remove_file)?;
    undo::set(&format!("{ROOT}/options/overwrite"), "0")?;
    endings()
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
    // The helper goes on to write the file.
    let files = trace::files();
    let partial = files
        .iter()
        .find(|name| name.starts_with("killed.partial-"));
    let partial = partial.context("there is no partial file")?;
    wait::until("tidying", || {
        Ok(state()? == before && TraceDat::open(partial.as_ref()).is_ok())
    })?;
    let note = TraceDat::open(partial.as_ref())?.note;
    ensure!(note.is_some_and(|note| !note.complete), "its note is wrong");

    // The whole cgroup is killed. The next command to look clears up.
    for next in [
        "pmuclock status",
        "pmuclock record -g read_zero -o next -- true",
    ] {
        let recorder = Recorder::of_self("-g read_zero -o both")?;
        kill(recorder.helper()?, Signal::SIGKILL)?;
        recorder.end(Signal::SIGKILL)?;
        ensure!(state()? != before, "something else cleared up");
        testlib::profile::run(next)?;
        let after = state()?;
        ensure!(
            after == before,
            "after {next}, {before:#?} became {after:#?}"
        );
    }
    Ok(())
}
