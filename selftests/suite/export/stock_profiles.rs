// SPDX-License-Identifier: GPL-2.0

//! A profile of stock perf is exported on its own clock, with the samples that `perf script` shows:
//! on the default clock or another, from a pipe, and compressed. perf's other recorders take our
//! clocks' names too.

use std::fs::File;
use testlib::{export, prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS).timeout(900);

const BUSY: &str = "dd if=/dev/zero of=/dev/null bs=1 count=20000 status=none";
const QUICK: &str = "-B -N --no-bpf-event";

fn run() -> Result<()> {
    for (options, clock) in [
        ("-o file", "perf"),
        ("-o file -z -m2 -s", "perf"),
        ("-o file -k boottime -a", "boot"),
        ("-o - -e sched:sched_process_exit", "perf"),
        ("-o - -z", "perf"),
    ] {
        let line = format!("perf record {QUICK} -e cpu-clock {options} -- {BUSY}");
        let mut perf = process::command(&line);
        let _ = std::fs::remove_file("file");
        match options.starts_with("-o -") {
            true => process::output(perf.stdout(File::create("file")?)).map(drop)?,
            false => process::run(&mut perf)?,
        }
        let times = profile::run("perf script -G --ns -F time -i file")?;
        let theirs = times.split_whitespace().map(profile::nanoseconds);
        let mut theirs = theirs.collect::<Result<Vec<_>>>()?;
        theirs.sort_unstable();
        let mut lines = export::timeline("file")?;
        lines.retain(|line| line.kind == "sample");
        let ours = Vec::from_iter(lines.iter().map(|line| line.ns));
        let counts = (ours.len(), theirs.len());
        ensure!(
            counts.1 > 10 && ours == theirs,
            "{options}: {counts:?} samples"
        );

        let output = process::command("pmuclock export file -o -").output()?;
        let said = String::from_utf8(output.stderr)?;
        ensure!(
            said.contains(&format!("clock {clock}\n")),
            "{options}: {said}"
        );
        ensure!(
            output.stdout.len() > 100 && !file::exists("-"),
            "it is not on stdout"
        );
    }

    module::load()?;
    // Without this, the kernel warns of the events that `perf sched` asks for.
    undo::set("/proc/sys/kernel/sched_schedstats", "1")?;
    for (tool, name, id) in [
        ("record", "-k=pmu_cycles", -77),
        ("record", "-k MONO_RAW", 4),
        ("sched record", "-k pmu_cycles", -77),
        (
            "kvm --host -o perf.data record -e cpu-clock",
            "-k pmu_cycles_raw",
            -69,
        ),
    ] {
        let line = format!("pmuclock perf {tool} {name} {QUICK} true");
        process::run(&mut process::command(&line))?;
        let events = profile::run("perf evlist -v -i perf.data")?;
        ensure!(
            events.contains(&format!("clockid: {id}")),
            "{tool} {name}: {events}"
        );
    }
    Ok(())
}
