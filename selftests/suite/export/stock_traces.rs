// SPDX-License-Identifier: GPL-2.0

//! What a file of stock trace-cmd holds is read: each buffer's clock, the events that were
//! dropped, arrays and stacks. It clears the top-level trace buffer.

use pmuclock_formats::tracedat::TraceDat;
use testlib::{prelude::*, profile, trace, tracefs};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(900).disruptive();

fn run() -> Result<()> {
    tracefs::undo_trace_cmd()?;
    undo::keep(&tracefs::path("options/overwrite"))?;
    undo::keep(&tracefs::path("options/stacktrace"))?;
    module::load()?;
    let result = clocks().and_then(|()| dropped()).and_then(|()| fields());
    profile::run("trace-cmd reset")?;
    result
}

fn clocks() -> Result<()> {
    for version in [6, 7] {
        // trace-cmd stores the name of only the first buffer's clock. If the second buffer has
        // another clock, it must be read as unknown, and not as the first one.
        for (top, other, read) in [
            ("pmu_cycles", "pmu_cycles", "pmu_cycles"),
            ("pmu_cycles", "local", "unknown"),
            ("mono", "tai", "unknown"),
            ("mono", "pmu_cycles", "an unknown counter"),
        ] {
            profile::run(&format!(
                "trace-cmd record --file-version {version} -C {top} -e sched_process_exit \
                 -B pmuclock-selftest-other -C {other} -e sched_process_exit true"
            ))?;
            let buffers = TraceDat::open("trace.dat".as_ref())?.buffers;
            let clocks = Vec::from_iter(buffers.iter().map(|buffer| buffer.clock.as_str()));
            ensure!(
                clocks == [top, read],
                "version {version}: {clocks:?}, not {top} and {other}"
            );
        }
    }
    Ok(())
}

fn dropped() -> Result<()> {
    // Nothing reads meanwhile. A reader that polls so small a buffer can make Linux 6.12 warn in
    // `ring_buffer_nr_dirty_pages`.
    for line in [
        "trace-cmd start -C pmu_cycles -O nooverwrite -b 8 -p function_graph -g vfs_read",
        "dd if=/dev/zero of=/dev/null bs=1 count=3000",
        "trace-cmd stop",
        "trace-cmd extract",
        "trace-cmd reset",
    ] {
        profile::run(line)?;
    }
    let report = trace::json("trace.dat")?;
    let said = report["warnings"].to_string();
    ensure!(
        report["whole"] == false && said.contains("dropped"),
        "{said}"
    );
    Ok(())
}

fn fields() -> Result<()> {
    profile::run("trace-cmd record -C local -T -e sys_enter -e sched_process_exit -F true")?;
    let (ours, theirs) = (
        profile::run("pmuclock export --text trace.dat")?,
        profile::run("trace-cmd report")?,
    );
    let has_six = |line: &&str| line.contains("args=\"[") && line.matches(", ").count() == 5;
    let calls = ours.lines().filter(has_six).count();
    ensure!(
        calls > 0 && calls == theirs.matches("sys_enter: ").count(),
        "{calls} arrays in:\n{ours}"
    );
    let frames = [
        ours.matches(" <= do_exit <= ").count(),
        theirs.matches("=> do_exit (").count(),
    ];
    ensure!(
        frames[0] > 0 && frames[0] == frames[1],
        "{frames:?} stacks in:\n{ours}"
    );
    Ok(())
}
