// SPDX-License-Identifier: GPL-2.0

//! Borrowing ftrace's top-level buffer, on kernels where an instance cannot do its job. Before Linux
//! 6.17 only that buffer gets programs' markers, and before 6.10 only it can run function_graph.

use super::instance::{self, Instance, TRACEFS};
use crate::sysroot;
use anyhow::{bail, ensure, Context, Result};
use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

/// Once its input has closed, writes each value among its arguments to the file named before it.
/// It stops at one that is refused, so that tracing stays off rather than resume half restored. Its
/// output is the lock, which thus lasts until then.
const JANITOR: &str = r#"
trap '' HUP INT QUIT TERM
cd "$1" && shift || exit
cat >/dev/null
while [ $# -gt 1 ]; do
    tries=0
    until echo "$2" >"$1"; do
        [ $((tries += 1)) -lt 50 ] || exit 1
        sleep 0.2
    done
    shift 2
done
"#;

/// Lists that are empty while nobody uses the buffer. trace-cmd would clear them.
const LISTS: [&str; 9] = [
    "set_event",
    "set_event_pid",
    "set_event_notrace_pid",
    "set_ftrace_pid",
    "set_ftrace_notrace_pid",
    "set_ftrace_filter",
    "set_ftrace_notrace",
    "set_graph_function",
    "set_graph_notrace",
];

/// Takes the buffer if nobody uses it. Dropping the result puts its settings back, and `options`.
pub fn borrow<'a>(options: impl Iterator<Item = &'a str>) -> Result<Instance> {
    let top = sysroot::path(TRACEFS);
    let lock = instance::lock(&top.join("trace_clock"))?;
    let lock = lock.context("another pmuclock record has it: wait for that to end")?;
    check_unused(&top)?;

    let read = |file: &str| Some(fs::read_to_string(top.join(file)).ok()?.trim().to_owned());
    let clock = read("trace_clock").and_then(|menu| Some(instance::chosen(&menu)?.to_owned()));
    // Until its first use, the file says "7 (expanded: 1408)".
    let size = read("buffer_size_kb").and_then(|text| {
        let number = text.trim_end_matches(')').rsplit(' ').next()?;
        number.parse::<u64>().ok()
    });
    let size = size.context("its CPUs have sizes of their own: write one to buffer_size_kb")?;

    let mut settings = vec![
        ("tracing_on".to_owned(), "0".to_owned()),
        ("current_tracer".into(), "nop".into()),
        ("buffer_size_kb".into(), size.to_string()),
        // This empties the buffer too.
        ("trace_clock".into(), clock.context("it has no clock")?),
    ];
    let lists = LISTS.into_iter().filter(|list| top.join(list).exists());
    settings.extend(lists.map(|list| (list.to_owned(), String::new())));
    let plain = ["tracing_max_latency", "tracing_cpumask", "tracing_on"].map(String::from);
    let files = options
        .map(|option| format!("options/{option}"))
        .chain(plain);
    settings.extend(files.filter_map(|file| Some((file.clone(), read(&file)?))));

    let arguments = Vec::from_iter(settings.iter().flat_map(|(file, value)| [file, value]));
    let janitor = instance::janitor(JANITOR, &top, &arguments, lock.into())?;
    Ok(Instance::top(top, janitor))
}

/// Recording would replace whatever this finds.
fn check_unused(top: &Path) -> Result<()> {
    let text = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let tracer = text(&top.join("current_tracer"));
    if tracer.trim() != "nop" {
        bail!(
            "it runs {}: echo nop > {TRACEFS}/current_tracer",
            tracer.trim()
        );
    }
    for list in LISTS {
        let is_entry = |line: &str| !line.starts_with('#') && line != "no pid";
        let empty = !text(&top.join(list)).lines().any(is_entry);
        ensure!(empty, "its {list} is set: echo > {TRACEFS}/{list}");
    }
    // Only one reader at a time may have this open.
    let pipe = File::open(top.join("trace_pipe"));
    ensure!(
        pipe.is_ok(),
        "something is reading its trace_pipe: stop that"
    );
    drop(pipe);
    let empty = instance::stats(top, "entries").all(|count| count == "0");
    ensure!(
        empty,
        "it holds events: save them, and echo > {TRACEFS}/trace"
    );
    // Reading a snapshot's events would take long, and its heading tells enough.
    let snapshot =
        File::open(top.join("snapshot")).and_then(|file| io::read_to_string(file.take(200)));
    ensure!(
        snapshot.map_or(true, |heading| heading.contains("Snapshot is freed")),
        "it has a snapshot: save that, and echo 0 > {TRACEFS}/snapshot"
    );
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    for event in entries(&top.join("events")).flat_map(|system| entries(&system.path())) {
        let filter = event.path().join("filter");
        let unset = matches!(text(&filter).trim(), "" | "none");
        ensure!(
            unset,
            "an event has a filter: echo 0 > {}",
            filter.display()
        );
    }
    Ok(())
}
