// SPDX-License-Identifier: GPL-2.0

//! Sets up the two buffers of a trace, so that nothing which other tools left behind matters.

use super::{
    counts::{Counters, Wanted},
    instance::{Instance, TRACEFS},
    journal::Journal,
    probes::Probes,
    shared, top, Args,
};
use crate::say;
use anyhow::{anyhow, ensure, Context, Result};
use pmuclock_analysis::overhead::FUNCTIONS;
use pmuclock_core::counts::SUFFIX;
use pmuclock_formats::sync::Timebase;
use std::collections::BTreeSet;

/// The default size of each CPU's buffer. It is less if they would exceed [`ALL_BUFFERS_KB`].
const BUFFER_KB: usize = 16 << 10;
const ALL_BUFFERS_KB: usize = 256 << 10;

const SCHEDULER: [&str; 2] = ["sched:sched_switch", "sched:sched_waking"];

/// The options that a recording depends on. A new instance inherits whatever the top-level buffer
/// has, and on older kernels all instances share the options of function_graph.
const OPTIONS: [(&str, &str); 14] = [
    ("overwrite", "1"),
    ("markers", "1"),
    ("irq-info", "1"),
    ("record-cmd", "1"),
    ("disable_on_free", "0"),
    ("pause-on-trace", "0"),
    ("stacktrace", "0"),
    ("userstacktrace", "0"),
    ("function-trace", "1"),
    ("function-fork", "1"),
    ("event-fork", "1"),
    ("sleep-time", "1"),
    ("funcgraph-irqs", "1"),
    ("funcgraph-retaddr", "0"),
];

/// The two buffers. `events` starts switched off, and has only the scheduler's events enabled until
/// [`Self::enable_chosen`] is called.
pub struct Buffers {
    pub events: Instance,
    pub syncs: Instance,
    /// The events that are counted at each of `events`' stamps.
    pub counters: Counters,
    /// What `events` is to record, as `SYSTEM:EVENT`.
    chosen: BTreeSet<String>,
    /// The functions that the user asked for.
    pub named: BTreeSet<String>,
    /// What this kernel cannot record at present, and why.
    pub lacks: Option<String>,
}

impl Buffers {
    pub fn new(
        args: &Args,
        wanted: &Wanted,
        probes: &Probes,
        journal: &Journal,
        calibrates: bool,
    ) -> Result<Self> {
        let mut chosen = matching_events(&args.event, &args.joint_events)?;
        let syncs = Instance::create(journal, "sync")?;
        let mut named = BTreeSet::new();
        if args.traces_functions() {
            let mut roots = args.kernel_functions();
            roots.extend((calibrates && !roots.is_empty()).then_some(FUNCTIONS[0]));
            named = shared::borrow(journal, &roots, args.limits_calls())?;
        }
        chosen.extend(probes.define(journal)?);
        chosen.extend(
            syncs
                .has("events/pmuclock/region")
                .then(|| "pmuclock:region".into()),
        );
        let (events, lacks) = buffer_for_events(args, journal, &syncs)?;
        events.write("tracing_on", "0")?;
        events.write("tracing_cpumask", &syncs.read("tracing_cpumask")?)?;
        let cpus = events.cpus().len();
        let default = BUFFER_KB.min(ALL_BUFFERS_KB / cpus.max(1));
        let size = args.buffer_kb.map_or(default, |kb| kb as usize);
        // The clock takes its counter first, so that the events cannot leave it none.
        for instance in [&events, &syncs] {
            let selected = instance.write("trace_clock", args.clock.name());
            selected.context("the clock cannot be selected (see `pmuclock status`)")?;
            for (option, value) in OPTIONS {
                journal.borrow(&instance.path.join("options").join(option), value)?;
            }
        }
        super::sync::check_counting(args.clock)?;
        let counters = Counters::start(wanted, args.clock, size, cpus)?;
        if !wanted.is_empty() {
            events.write("trace_clock", &format!("{}{SUFFIX}", args.clock))?;
        }
        // Saving the arguments makes each entry larger and slower, so it is done only on request.
        let option = events.path.join("options/funcgraph-args");
        ensure!(
            !args.arguments || option.exists(),
            "this kernel cannot record arguments, which takes Linux 6.15 or later with \
             CONFIG_FUNCTION_TRACE_ARGS: record without --args"
        );
        journal.borrow(&option, if args.arguments { "1" } else { "0" })?;
        // Programs write their markers to the top instance.
        journal.borrow(&events.path.join("options/copy_trace_marker"), "1")?;

        let sized = events.write("buffer_size_kb", &size.to_string());
        sized.context("use a smaller --buffer-kb")?;
        enable(&events, SCHEDULER)?;
        // Each sync record reads the PMU, which in a guest is an exit. The agent needs none.
        if !(args.is_joint() && args.clock == Timebase::KVM_HOST) {
            super::sync::enable(args, &syncs)?;
        }
        Ok(Self {
            events,
            syncs,
            counters,
            chosen,
            named,
            lacks,
        })
    }

    /// Enables the events that the user asked for.
    pub fn enable_chosen(&self) -> Result<()> {
        enable(&self.events, self.chosen.iter().map(String::as_str))
    }

    /// The events that either buffer records.
    pub fn recorded(&self) -> Vec<String> {
        Vec::from_iter(&self.chosen | &BTreeSet::from(["pmuclock:sync".into()]))
    }
}

fn enable<'a>(instance: &Instance, events: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let file = |event: &str| format!("events/{}/enable", event.replacen(':', "/", 1));
    let mut files = events.into_iter().map(file);
    files.try_for_each(|file| instance.write(&file, "1"))
}

/// The scheduler's events, and those that the user's patterns match. The `optional` patterns need not
/// match any.
fn matching_events(patterns: &[String], optional: &[&str]) -> Result<BTreeSet<String>> {
    let mut matches = BTreeSet::from(SCHEDULER.map(String::from));
    if patterns.is_empty() && optional.is_empty() {
        return Ok(matches);
    }
    let available = Instance::top().read("available_events")?;
    let is_wanted = |event: &&str| optional.iter().any(|it| names_event(it, event));
    matches.extend(available.lines().filter(is_wanted).map(Into::into));
    for pattern in patterns {
        let is_named = |event: &&str| names_event(pattern, event);
        let found = Vec::from_iter(available.lines().filter(is_named));
        ensure!(
            !found.is_empty(),
            "the kernel has no event {pattern:?}: see {TRACEFS}/available_events"
        );
        matches.extend(found.into_iter().map(Into::into));
    }
    Ok(matches)
}

/// A pattern is a system, an event, both, or `all`. `event` is `SYSTEM:EVENT`.
fn names_event(pattern: &str, event: &str) -> bool {
    let (system, name) = event.split_once(':').unwrap_or_default();
    let fits = |pattern: &str, text| {
        pattern.is_empty() || glob::Pattern::new(pattern).is_ok_and(|p| p.matches(text))
    };
    match pattern.split_once([':', '/']) {
        _ if pattern.trim_matches([':', '/']).is_empty() => false,
        Some((first, second)) => fits(first, system) && fits(second, name),
        None => pattern == "all" || fits(pattern, system) || fits(pattern, name),
    }
}

/// Chooses a private instance if this kernel's instances can do all that is asked, and otherwise the
/// top-level buffer. `probe` is any instance. It also gives what the recording will lack.
fn buffer_for_events(
    args: &Args,
    journal: &Journal,
    probe: &Instance,
) -> Result<(Instance, Option<String>)> {
    let has_tracer = probe.read("available_tracers")?.contains(args.tracer());
    if has_tracer && probe.has("options/copy_trace_marker") {
        return Ok((Instance::create(journal, "events")?, None));
    }
    match top::borrow(journal, args.clock.name(), args.tracer()) {
        Ok(top) => Ok((top, None)),
        Err(why) if has_tracer => {
            let lack = format!(
                "programs' markers, which this kernel gives only to ftrace's top-level buffer, \
                 and {why:#}"
            );
            say!("warning: the recording will lack {lack}");
            Ok((Instance::create(journal, "events")?, Some(lack)))
        }
        Err(why) => Err(anyhow!(
            "this kernel traces functions only in ftrace's top-level buffer, and {why:#}"
        )),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn events_are_named_as_for_trace_cmd() {
        let names = |pattern| super::names_event(pattern, "sched:sched_switch");
        let right =
            "all sched sched_switch sched:sched_switch sched/sched_sw* sched: *:*itch s[a-d]hed";
        assert!(right.split(' ').all(names));
        let wrong = [
            "",
            ":",
            "sch",
            "irq:sched_switch",
            "sched_switch:sched",
            "[",
        ];
        assert!(!wrong.into_iter().any(names));
    }
}
