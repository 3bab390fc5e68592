// SPDX-License-Identifier: GPL-2.0

//! A perf.data's samples and context switches.

use super::{command, sync::SyncReader, time_notes, Lane, Phase, Stacks, Target, Value};
use crate::timeline::{Error, Time, Timeline};
use anyhow::{ensure, Context, Result};
use pmuclock_formats::perf::bytes::{c_string, u32_at};
use pmuclock_formats::perf::records::kind;
use pmuclock_formats::perf::{Profile, HOW_TO_RECORD};
use std::collections::{BTreeMap, HashMap};

/// The name that each thread had last. One that was never named has that of its nearest ancestor.
fn commands(profile: &Profile) -> Result<HashMap<u32, String>> {
    let (mut named, mut parents) = (HashMap::<u32, (u64, String)>::new(), HashMap::new());
    let mut records = profile.records()?;
    while let Some(record) = records.read()? {
        if record.kind == kind::FORK {
            parents.insert(u32_at(record.bytes, 16)?, u32_at(record.bytes, 20)?);
        } else if record.kind == kind::COMM {
            let (tid, stamp) = (u32_at(record.bytes, 12)?, record.stamp().unwrap_or(0));
            if named.get(&tid).is_none_or(|old| old.0 <= stamp) {
                let name = String::from_utf8_lossy(c_string(&record.bytes[16..]));
                named.insert(tid, (stamp, name.into()));
            }
        }
    }
    // Thread ids are reused, so a thread may seem to be its own ancestor. The search has a limit.
    let name = |&tid: &u32| {
        let mut line = std::iter::successors(Some(tid), |tid| parents.get(tid).copied()).take(64);
        Some((tid, line.find_map(|tid| named.get(&tid))?.1.clone()))
    };
    let threads = named.keys().chain(parents.keys());
    Ok(threads.filter_map(name).collect())
}

#[derive(Default)]
struct Cpu {
    /// Whether a task's stay is open.
    open: bool,
    latest: u64,
    /// The stamp of its latest switch.
    switched: u64,
}

pub(super) fn export(profile: &Profile, stacks: &Stacks, target: &mut Target) -> Result<()> {
    let (from, appendix) = (profile.clock().ok(), profile.appendix()?);
    let mut timeline = None;
    if let Some((from, to)) = from.zip(target.clock).filter(|(from, to)| to != from) {
        let appendix = appendix.as_ref();
        let appendix = appendix.with_context(|| {
            format!("it is on {from}, but has no sync records: {HOW_TO_RECORD}")
        })?;
        timeline = Some(Timeline::new(appendix, from, to));
    }
    let earlier_bound = appendix.as_ref().and_then(|it| it.converted_within);
    let was_converted = appendix.as_ref().map(|it| it.was_converted()).transpose()?;
    if earlier_bound.is_none() && was_converted == Some(true) {
        target.outcome.bound_is_unknown = true;
        let warning = "an earlier release converted it, and did not keep the error of its times: \
                       export the original";
        target.outcome.warnings.push(warning.into());
    }
    let mut syncs = BTreeMap::new();
    if let Some(appendix) = &appendix {
        target.outcome.warnings.extend(appendix.shortfall());
        let open = |cpu| SyncReader::new(cpu, appendix.records(cpu), from, target.clock);
        syncs.extend(appendix.cpus().map(|cpu| (cpu, open(cpu))));
    }
    let (commands, events) = (commands(profile)?, profile.event_names()?);
    let mut cpus = BTreeMap::<u32, Cpu>::new();
    let (mut records, mut cpu_wide) = (profile.records()?, false);
    let (mut lost, mut disordered, mut timeless) = (0u64, 0u64, 0u64);
    while let Some(record) = records.read()? {
        match record.kind {
            kind::SAMPLE | kind::SWITCH => {}
            kind::SWITCH_CPU_WIDE => cpu_wide = true,
            // perf stops following a task before its last switch, so its exit ends its stay.
            kind::EXIT if !cpu_wide => {}
            kind::LOST => lost += 1,
            kind::FINISHED_ROUND => {
                (target.progress)(records.fraction());
                continue;
            }
            _ => continue,
        }
        let (Some(stamp), Some(tid)) = (record.stamp(), record.tid()) else {
            timeless += u64::from(record.kind == kind::SAMPLE);
            continue;
        };
        let known_cpu = record.cpu();
        ensure!(
            known_cpu.is_some() || timeline.is_none(),
            "its records have no CPUs: {HOW_TO_RECORD}"
        );
        if known_cpu.is_none() && record.kind != kind::SAMPLE {
            continue;
        }
        let cpu = known_cpu.unwrap_or(0);
        let time = time_of(stamp, cpu, syncs.get_mut(&cpu), &mut timeline, target)?;
        let time = time.map(|time| Time {
            bound: time.bound.saturating_add(earlier_bound.unwrap_or(0)),
            ..time
        });
        let Some(time) = target.account(cpu, time) else {
            continue;
        };
        let command = command(tid, commands.get(&tid).map(String::as_str));
        let state = cpus.entry(cpu).or_default();
        if record.kind == kind::SAMPLE {
            state.latest = time.ns.max(state.latest);
            let mut notes = time_notes(from, stamp, time);
            let event = events.get(profile.event_of(&record));
            notes.extend(event.map(|name| ("event", Value::Text(name.clone()))));
            notes.extend(record.ip().map(|ip| ("ip", Value::Address(ip))));
            let stack = stacks.of(tid, stamp);
            let name = match (stack.first(), record.ip()) {
                (Some(function), _) => function.clone(),
                (None, Some(ip)) => format!("{ip:#x}"),
                (None, None) => "sample".into(),
            };
            if stack.len() > 1 {
                notes.push(("stack", Value::Text(format!("[{}]", stack.join(", ")))));
            }
            let lane = Lane::Task(tid, (tid == 0).then_some(cpu));
            let mut entry = target.entry(time.ns, lane, known_cpu, Phase::Instant);
            (entry.command, entry.category) = (command, "sample");
            (entry.name, entry.notes) = (&name, &notes);
            (target.sink)(&entry)?;
            continue;
        }
        if stamp < state.switched {
            disordered += 1;
            continue;
        }
        (state.switched, state.latest) = (stamp, time.ns.max(state.latest));
        if state.open {
            target.end_stay(cpu, state.latest)?;
        }
        state.open = record.switches_out() == Some(false) && tid != 0;
        if state.open {
            target.begin_stay(cpu, state.latest, tid, command)?;
        } else if record.kind == kind::LOST {
            target.loss(cpu, state.latest, None)?;
        }
    }
    for (number, cpu) in cpus.into_iter().filter(|(_, cpu)| cpu.open) {
        target.end_stay(number, cpu.latest)?;
    }
    let warning = "samples have no time or no task, and are left out: record with perf's -T";
    target.warn(timeless, format!("{timeless} {warning}"));
    let warning = "context switches are out of order, and are left out: \
                   record without perf's --overwrite and --per-thread";
    target.warn(disordered, format!("{disordered} {warning}"));
    target.warn(lost, format!("perf lost records in {lost} places"));
    for sync in syncs.into_values() {
        sync.finish(target)?;
    }
    Ok(())
}

/// `timeline` is there if stamps need converting. It is slower than `sync`, and reads records
/// again, so it gets only the stamps that are far out of order, as with perf's `--overwrite`.
fn time_of(
    stamp: u64,
    cpu: u32,
    sync: Option<&mut SyncReader>,
    timeline: &mut Option<Timeline>,
    target: &mut Target,
) -> Result<Result<Time, Error>> {
    let (Some(sync), Some(timeline)) = (sync, timeline.as_mut()) else {
        return Ok(timeline
            .is_none()
            .then_some(Time::exact(stamp))
            .ok_or(Error::NoRecords));
    };
    while sync.is_behind(stamp) && sync.next(target)?.is_some() {}
    match sync.time(stamp) {
        Err(Error::Rewound) => timeline
            .convert(cpu, stamp)
            .map(Ok)
            .or_else(|error| error.downcast().map(Err)),
        time => Ok(time),
    }
}
