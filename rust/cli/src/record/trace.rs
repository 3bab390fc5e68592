// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record` without `--perf`: a trace.dat of two buffers, one for the events
//! and one for the sync records and the note.

use super::{
    child,
    graph::Choice,
    instance::{self, Instance},
    subject, switch, sync, top,
    trace_cmd::TraceCmd,
    Args,
};
use crate::output::Output;
use anyhow::{anyhow, bail, Context, Result};
use pmuclock_analysis::tracedat::{graft::graft, Note, TraceDat};
use std::{
    fs,
    path::Path,
    process::{Command, ExitCode},
    sync::mpsc,
    thread,
    time::Instant,
};

/// Without `--buffer-kb`, each CPU gets the first, unless all would need more than the second.
const BUFFER_KB: usize = 16 << 10;
const ALL_BUFFERS_KB: usize = 256 << 10;

const SCHEDULER: [&str; 2] = ["sched:sched_switch", "sched:sched_waking"];

/// A new instance has the top one's options, so those that matter are set.
const OPTIONS: [(&str, &str); 10] = [
    ("overwrite", "1"),
    ("markers", "1"),
    ("irq-info", "1"),
    ("stacktrace", "0"),
    ("userstacktrace", "0"),
    ("function-trace", "1"),
    ("function-fork", "1"),
    ("event-fork", "1"),
    ("sleep-time", "1"),
    ("funcgraph-irqs", "1"),
];

pub fn record(args: &Args) -> Result<ExitCode> {
    let path = args.output.as_deref().unwrap_or(Path::new("trace.dat"));
    if path == Path::new("-") {
        bail!("a trace.dat cannot go to a pipe, since it is not written in order: name a file");
    }
    sync::check_ready(args.clock)?;
    subject::check(args)?;
    child::catch_signals()?;
    let output = Output::create_private(path)?;

    let syncs = Instance::create("sync")?;
    // It is dropped after the tracer that goes by it.
    let _choice;
    let events = buffer_for_events(args, &syncs)?;
    _choice = traces_functions(args)
        .then(|| Choice::set(&args.graph))
        .transpose()?;
    let cpumask = prepare(args, &events, &syncs)?;
    let recorder = start(args, &events, &syncs, output.partial())?;
    let mut note = Note {
        origin: sync::origin()?,
        clock: args.clock.name().into(),
        flight_recorder: args.flight_recorder,
        ..Note::default()
    };
    syncs.write("trace_marker", &note.to_string())?;
    sync::request()?;

    let began = Instant::now();
    let (code, switch) = thread::scope(|scope| {
        let (stop, stopped) = mpsc::channel();
        let watcher = scope.spawn(|| switch::watch(&events, args.clock.name(), began, stopped));
        let code = subject::follow(args, &events, &cpumask);
        let _ = events.write("tracing_on", "0");
        drop(stop);
        (code, watcher.join().ok().flatten())
    });
    let code = code?;
    note.complete = true;
    if let Some(switch) = switch {
        (note.switched_to, note.switched_stamps) = (Some(switch.clock), switch.stamps);
    }
    let noted = sync::request().and_then(|()| syncs.write("trace_marker", &note.to_string()));
    let lost = [&events, &syncs].map(overwritten);
    recorder.finish()?;
    if args.flight_recorder {
        extract(args, &events, &output)?;
    }
    let whole = TraceDat::open(output.partial());
    whole.context("trace-cmd wrote no usable file: is the disk full?")?;
    output.commit()?;
    noted.with_context(|| format!("{} lacks its last sync records", path.display()))?;

    eprintln!("pmuclock: wrote {}", path.display());
    if lost[0] > 0 && !args.flight_recorder {
        let remedy = "use a larger --buffer-kb, or trace less with --graph";
        eprintln!("pmuclock: warning: {} events were lost: {remedy}", lost[0]);
    }
    if lost[1] > 0 {
        let remedy = "use a larger --sync-buffer-kb";
        eprintln!(
            "pmuclock: warning: {} sync records were lost: {remedy}",
            lost[1]
        );
    }
    Ok(code)
}

fn traces_functions(args: &Args) -> bool {
    !args.graph.is_empty() || args.event.is_empty()
}

/// A private instance if that can do all that is asked, judging by `probe`, which is one.
fn buffer_for_events(args: &Args, probe: &Instance) -> Result<Instance> {
    let tracers = probe.read("available_tracers")?;
    let has_tracer = !traces_functions(args) || tracers.contains("function_graph");
    if has_tracer && probe.path().join("options/copy_trace_marker").exists() {
        return Instance::create("events");
    }
    match top::borrow(OPTIONS.into_iter().map(|(option, _)| option)) {
        Err(why) if has_tracer => {
            eprintln!(
                "pmuclock: warning: the recording will lack programs' markers, which this kernel \
                 gives only to ftrace's top-level buffer, and {why:#}"
            );
            Instance::create("events")
        }
        top => top.map_err(|why| {
            anyhow!("this kernel traces functions only in ftrace's top-level buffer, and {why:#}")
        }),
    }
}

/// Leaves `events` with no CPU to record on, since trace-cmd starts it before there is a subject.
/// Gives the mask that it had.
fn prepare(args: &Args, events: &Instance, syncs: &Instance) -> Result<String> {
    let cpumask = events.read("tracing_cpumask")?;
    events.write("tracing_cpumask", "0")?;
    for instance in [events, syncs] {
        let selected = instance.write("trace_clock", args.clock.name());
        selected.context("the clock cannot be selected (see `pmuclock status`)")?;
    }
    let cpus = fs::read_dir(events.path().join("per_cpu"))?.count().max(1);
    let default = BUFFER_KB.min(ALL_BUFFERS_KB / cpus) as u32;
    let kb = args.buffer_kb.unwrap_or(default);
    let sized = events.write("buffer_size_kb", &kb.to_string());
    sized.context("use a smaller --buffer-kb")?;
    if let Some(kb) = args.sync_buffer_kb {
        syncs.write("buffer_size_kb", &kb.to_string())?;
    }
    Ok(cpumask)
}

/// A kernel may lack the option.
fn set_option(instance: &Instance, option: &str, value: &str) -> Result<()> {
    let file = format!("options/{option}");
    match instance.read(&file) {
        Ok(old) if old.trim() != value => instance.write(&file, value),
        _ => Ok(()),
    }
}

/// Streams both instances to `file`, or only the sync records of a flight recording.
fn start(args: &Args, events: &Instance, syncs: &Instance, file: &Path) -> Result<TraceCmd> {
    let clock = args.clock.name();
    let enable = |command: &mut Command| {
        command.args(events.option()).args(["-C", clock]);
        if traces_functions(args) {
            command.args(["-p", "function_graph"]);
        }
        // With the top-level buffer, trace-cmd clears the choice of functions and makes its own.
        for function in args.graph.iter().filter(|_| events.is_top()) {
            command.args(["-g", function]);
        }
        for event in args.event.iter().map(String::as_str).chain(SCHEDULER) {
            command.args(["-e", event]);
        }
    };
    let mut record = TraceCmd::command("record");
    record.arg("-o").arg(file).stdout(events.lease()?);
    if args.flight_recorder {
        let mut start = TraceCmd::command("start");
        enable(start.stdout(events.lease()?));
        TraceCmd::run(start)?;
        // The file must describe the events that will be added to it.
        record.arg("-a");
    } else {
        enable(&mut record);
    }
    record
        .args(syncs.option())
        .args(["-C", clock, "-e", "pmuclock:sync"]);
    let recorder = TraceCmd::stream(record)?;
    for (option, value) in OPTIONS {
        set_option(events, option, value)?;
        set_option(syncs, option, value)?;
    }
    // Programs write their markers to the top instance.
    set_option(events, "copy_trace_marker", "1")?;
    // Tracing the readers would give them more to read, without end.
    for filter in events.having(["set_ftrace_notrace_pid", "set_event_notrace_pid"]) {
        events.write(filter, &recorder.pids())?;
    }
    Ok(recorder)
}

/// Adds what a flight recorder holds to the file of sync records.
fn extract(args: &Args, events: &Instance, output: &Output) -> Result<()> {
    let mut aside = output.partial().as_os_str().to_owned();
    aside.push(".events");
    let aside = Output::create_private(aside.as_ref())?;
    let mut extract = TraceCmd::command("extract");
    extract.arg("-o").arg(aside.partial()).args(events.option());
    extract.stdout(events.lease()?);
    TraceCmd::run(extract)?;
    let mut extracted = TraceDat::open(aside.partial())?;
    // trace-cmd extract cannot be told the clock.
    for buffer in &mut extracted.buffers {
        buffer.name = instance::name_for("events");
        buffer.clock = args.clock.name().into();
    }
    graft(&output.open()?, &extracted).context("cannot add the flight recorder's events")
}

/// How many events the kernel has overwritten.
fn overwritten(instance: &Instance) -> u64 {
    let counts = instance::stats(instance.path(), "overrun");
    counts.filter_map(|count| count.parse::<u64>().ok()).sum()
}
