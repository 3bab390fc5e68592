// SPDX-License-Identifier: GPL-2.0

//! Borrowing ftrace's top-level buffer, on kernels where an instance cannot do its job. Before Linux
//! 6.17 only that buffer gets programs' markers, and before 6.10 only it can run function_graph.

use super::{
    instance::{events_in, names, Instance, TRACEFS},
    journal::Journal,
};
use anyhow::{ensure, Context, Result};
use pmuclock_formats::tracedat::chosen;
use std::{
    fs::{self, File},
    io::{self, Read},
};

/// Lists that are empty while nobody uses the buffer.
const LISTS: [&str; 7] = [
    "set_event",
    "set_event_pid",
    "set_event_notrace_pid",
    "set_ftrace_pid",
    "set_ftrace_notrace_pid",
    "set_ftrace_filter",
    "set_ftrace_notrace",
];

/// Takes the buffer if nobody uses it, for the caller to give it `clock` and `tracer`.
pub fn borrow(journal: &Journal, clock: &str, tracer: &str) -> Result<Instance> {
    let top = Instance::top();
    check_unused(&top)?;
    let size = top.size_kb();
    let size = size.context("its CPUs have sizes of their own: write one to buffer_size_kb")?;
    let menu = top.read("trace_clock")?;
    journal.claim("has that buffer")?;

    let old_clock = chosen(&menu).context("it has no clock")?;
    // These are in the order in which they are put back. Selecting a clock also empties the buffer.
    let mut settings = vec![
        ("tracing_on", "0".to_owned()),
        ("current_tracer", "nop".into()),
        ("buffer_size_kb", size.to_string()),
        ("trace_clock", old_clock.into()),
    ];
    let lists = LISTS.into_iter().filter(|list| top.has(list));
    settings.extend(lists.map(|list| (list, String::new())));
    for file in ["tracing_cpumask", "tracing_on"] {
        settings.push((file, top.read(file)?));
    }
    let signs = [
        ("trace_clock", vec![format!("[{clock}]")]),
        ("current_tracer", vec![tracer.into(), "nop".into()]),
    ];
    let signs = signs.map(|(file, words)| (top.path.join(file), words));
    for (file, old) in settings.into_iter().rev() {
        journal.will_restore(&top.path.join(file), &old, &signs)?;
    }
    Ok(top)
}

/// Fails if the buffer has any setting or content that a recording would destroy.
fn check_unused(top: &Instance) -> Result<()> {
    let tracer = top.read("current_tracer")?;
    ensure!(
        tracer == "nop",
        "it runs {tracer}: echo nop > {TRACEFS}/current_tracer"
    );
    for list in LISTS {
        let empty = names(&top.read(list).unwrap_or_default()).next().is_none();
        ensure!(empty, "its {list} is set: echo > {TRACEFS}/{list}");
    }
    // Only one reader at a time may have this open.
    let is_free = File::open(top.path.join("trace_pipe")).is_ok();
    ensure!(is_free, "something is reading its trace_pipe: stop that");
    let empty = top.stats("entries").all(|count| count == "0");
    ensure!(
        empty,
        "it holds events: save them, and echo > {TRACEFS}/trace"
    );
    // Reading a snapshot's events would take long, and its heading tells enough.
    let snapshot =
        File::open(top.path.join("snapshot")).and_then(|file| io::read_to_string(file.take(200)));
    ensure!(
        snapshot.map_or(true, |heading| heading.contains("Snapshot is freed")),
        "it has a snapshot: save that, and echo 0 > {TRACEFS}/snapshot"
    );
    for event in events_in(&top.path) {
        let filter = event.join("filter");
        let text = fs::read_to_string(&filter).unwrap_or_default();
        ensure!(
            matches!(text.trim(), "" | "none"),
            "an event has a filter: echo 0 > {}",
            filter.display()
        );
    }
    Ok(())
}
