// SPDX-License-Identifier: GPL-2.0

//! The report's warnings. Each says what was wrong with the recording, which calls that affects,
//! and what to do about it.

use super::{grouped, printable};
use pmuclock_analysis::{calls::Doubt, summary::Summary};
use pmuclock_formats::tracedat::TraceDat;
use std::{cmp::Reverse, collections::BTreeSet};

pub const SWITCH_REMEDY: &str =
    "record again, and give any hist trigger on common_timestamp the option clock=pmu_cycles";

pub fn switch(trace: &TraceDat, buffer: usize) -> String {
    let noted = trace.note.as_ref().and_then(|n| n.switched_to.as_deref());
    let from = &trace.buffers[buffer].clock;
    let to = printable(noted.unwrap_or("another"));
    format!("the clock was switched from {from} to {to} during the recording")
}

/// Names the costliest functions of which a call ran on more than one kind of core.
fn mixed_cores(trace: &TraceDat, summary: &Summary) -> Option<String> {
    const NAMED: usize = 5;
    let functions = summary.paths.functions.iter().zip(&summary.functions);
    let mut mixed = Vec::from_iter(functions.filter(|(_, totals)| totals.mixed > 0));
    mixed.sort_by_key(|(_, totals)| Reverse(totals.total.cycles.net));
    let calls = mixed
        .iter()
        .map(|(_, totals)| totals.mixed)
        .reduce(|a, b| a + b)?;
    let named = mixed.iter().take(NAMED);
    let mut names = Vec::from_iter(named.map(|(function, _)| printable(&function.name)));
    names.extend((mixed.len() > NAMED).then(|| format!("{} more", mixed.len() - NAMED)));
    let kinds = BTreeSet::from_iter(trace.note.as_ref()?.lists.cores.values());
    let kinds = Vec::from_iter(kinds.into_iter().map(|name| printable(name)));
    Some(format!(
        "{} calls ran on more than one kind of core ({}), whose counts are not alike. They are of {}: \
         keep the subject to one kind, with taskset",
        grouped(calls),
        kinds.join(", "),
        names.join(", ")
    ))
}

pub fn list(trace: &TraceDat, buffer: usize, summary: &Summary) -> Vec<String> {
    let (findings, note) = (&summary.findings, trace.note.as_ref());
    let left_out = |doubt| {
        let count = summary.left_out.get(&doubt).copied();
        count.map(|count| format!("{} calls are left out", grouped(count)))
    };
    let spoilt = |doubt| left_out(doubt).unwrap_or("no call is affected".into());
    let mut list = Vec::from_iter(trace.shortfalls(buffer).iter().map(|text| printable(text)));

    if findings.losses > 0 {
        let count = match (findings.lost_events, findings.uncounted_losses) {
            (0, _) => "some".into(),
            (count, 0) => grouped(count),
            (count, _) => format!("more than {}", grouped(count)),
        };
        let cause = match note {
            Some(note) if note.flight_recorder => "the flight recorder kept only the latest",
            Some(note) if note.ended_early.is_some() => "the recording ended early",
            Some(_) => "use a larger --buffer-kb, or trace less with --graph",
            None => "use a larger trace-cmd -b, or trace less with -g",
        };
        list.push(format!(
            "{count} events were lost, and the calls that they may belong to are left out: {cause}"
        ));
    }
    if findings.without_counts > 0 {
        list.push(format!(
            "{} of those events were recorded, but lack their counts: either the recorder fell \
             behind, or a CPU lost one of its counters (see `pmuclock status`)",
            grouped(findings.without_counts)
        ));
    }
    if let Some(calls) = left_out(Doubt::LostEvents) {
        list.push(format!("{calls} because records are missing inside them: use a larger buffer, and see that nothing else turns tracing off and on"));
    }
    if trace.clock_was_switched(buffer) || !findings.switched_cpus.is_empty() {
        let (what, calls) = (switch(trace, buffer), spoilt(Doubt::SwitchedClock));
        list.push(format!("{what}, so {calls}: {SWITCH_REMEDY}"));
    }
    if !findings.stopped_cpus.is_empty() {
        let cpus = Vec::from_iter(findings.stopped_cpus.iter().map(u32::to_string));
        let (cpus, calls) = (cpus.join(", "), spoilt(Doubt::StoppedCounter));
        list.push(format!(
            "the counter stopped on CPU {cpus}, so {calls}: see `pmuclock status`"
        ));
    }
    if findings.switches == 0 && note.is_none() {
        list.push(format!(
            "there are no sched_switch events, so calls that were seen to sleep cannot be charged \
             ({}), and others may include their sleep: add -e sched_switch",
            spoilt(Doubt::UnseenSwitch)
        ));
    } else if let Some(calls) = left_out(Doubt::UnseenSwitch) {
        list.push(format!(
            "{calls} because they left the CPU with no sched_switch event"
        ));
    }
    if !findings.has_sync && trace.buffers[buffer].is_pmu() {
        list.push(
            "there are no sync records, so a short stop of the counter may go unseen, and on \
             pmu_cycles the last stretch before a switch is not charged: use pmuclock record"
                .into(),
        );
    } else if findings.blind_switches > 0 {
        list.push(format!(
            "sync records are missing, so the last stretch before {} switches is not charged: \
             use a larger --sync-buffer-kb",
            grouped(findings.blind_switches)
        ));
    }
    if let Some(calls) = left_out(Doubt::UnseenStep) {
        list.push(format!(
            "{calls} because no sync record gives the idle task's steps"
        ));
    }
    if let Some(calls) = left_out(Doubt::RawClock) {
        list.push(format!(
            "{calls} because raw stamps cannot follow a task that leaves its CPU: use pmu_cycles"
        ));
    }
    list.extend(mixed_cores(trace, summary));
    if trace.symbols.is_empty() {
        list.push("the file has no symbols: record as root, with kptr_restrict below 2".into());
    }
    list
}
