// SPDX-License-Identifier: GPL-2.0

//! A perf.data's samples and context switches.

use super::{frequency, time_notes, Entry, Lane, Phase, Target, Value};
use crate::timeline::Time;
use crate::timeline::Timeline;
use anyhow::{ensure, Context, Result};
use pmuclock_formats::perf::bytes::u32_at;
use pmuclock_formats::perf::records::{kind, Record};
use pmuclock_formats::perf::{Profile, HOW_TO_RECORD};
use std::collections::{BTreeMap, HashMap};

/// The function at each address of each thread, where that was always the same.
#[derive(Default)]
pub struct Symbols(HashMap<(u32, u64), Option<String>>);

impl Symbols {
    /// Takes a line of `perf script -G -F tid,ip,sym`.
    pub fn add(&mut self, line: &str) -> Option<()> {
        let (tid, rest) = line.trim().split_once(' ')?;
        let (ip, name) = rest.trim_start().split_once(' ')?;
        let key = (tid.parse().ok()?, u64::from_str_radix(ip, 16).ok()?);
        let name = Some(name).filter(|&name| name != "[unknown]");
        let known = self.0.entry(key).or_insert_with(|| name.map(Into::into));
        known.take_if(|known| Some(known.as_str()) != name);
        Some(())
    }

    fn name(&self, tid: u32, ip: u64) -> String {
        let name = self.0.get(&(tid, ip)).cloned().flatten();
        name.unwrap_or_else(|| format!("{ip:#x}"))
    }
}

/// Each thread's last name.
fn commands(profile: &Profile) -> Result<HashMap<u32, String>> {
    let (mut named, mut parents) = (HashMap::<u32, (u64, String)>::new(), HashMap::new());
    let mut records = profile.records()?;
    while let Some(record) = records.read()? {
        if record.kind == kind::FORK {
            parents.insert(u32_at(record.bytes, 16)?, u32_at(record.bytes, 20)?);
        } else if record.kind == kind::COMM {
            let (tid, stamp) = (u32_at(record.bytes, 12)?, record.stamp().unwrap_or(0));
            let name = record.bytes[16..].split(|&byte| byte == 0).next();
            if named.get(&tid).is_none_or(|old| old.0 <= stamp) {
                named.insert(
                    tid,
                    (
                        stamp,
                        String::from_utf8_lossy(name.unwrap_or_default()).into(),
                    ),
                );
            }
        }
    }
    // Numbers are reused, so a thread may seem to be its own ancestor.
    let name = |&tid: &u32| {
        let mut line = std::iter::successors(Some(tid), |tid| parents.get(tid).copied()).take(64);
        Some((tid, line.find_map(|tid| named.get(&tid))?.1.clone()))
    };
    Ok(named
        .keys()
        .chain(parents.keys())
        .filter_map(name)
        .collect())
}

#[derive(Default)]
struct Cpu {
    /// Whether a task's stay is open.
    open: bool,
    latest: u64,
    /// The stamp of its latest switch.
    switched: u64,
}

pub(super) fn export(profile: &Profile, symbols: &Symbols, target: &mut Target) -> Result<()> {
    let (from, appendix) = (profile.clock().ok(), profile.appendix()?);
    let mut timeline = None;
    if let Some((from, to)) = from.zip(target.clock).filter(|(from, to)| to != from) {
        let appendix = appendix.as_ref();
        let appendix = appendix.with_context(|| {
            format!("it is on {from}, but has no sync records: {HOW_TO_RECORD}")
        })?;
        timeline = Some(Timeline::new(appendix, from, to));
    }
    if let Some(appendix) = &appendix {
        target.outcome.warnings.extend(appendix.shortfall());
        for cpu in appendix.cpus() {
            frequency::export(cpu, appendix.records(cpu), target)?;
        }
    }
    let (commands, events) = (commands(profile)?, profile.event_names()?);
    let mut cpus = BTreeMap::<u32, Cpu>::new();
    let (mut records, mut cpu_wide) = (profile.records()?, false);
    let (mut lost, mut disordered, mut timeless) = (0u64, 0u64, 0u64);
    while let Some(record) = records.read()? {
        match record.kind {
            kind::SAMPLE | kind::SWITCH => {}
            kind::SWITCH_CPU_WIDE => cpu_wide = true,
            // A task's own events end before its last switch.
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
        let Some(time) = time_of(stamp, cpu, &mut timeline, target)? else {
            continue;
        };
        let unnamed = if tid == 0 { "idle" } else { "?" };
        let command = commands.get(&tid).map_or(unnamed, String::as_str);
        let Cpu {
            open,
            latest,
            switched,
        } = cpus.entry(cpu).or_default();
        if record.kind != kind::SAMPLE {
            if stamp < *switched {
                disordered += 1;
                continue;
            }
            *switched = stamp;
        }
        *latest = time.ns.max(*latest);
        let on_cpu = Entry {
            ns: *latest,
            track: target.track(0, Lane::Cpu(cpu)),
            cpu: known_cpu,
            command,
            phase: Phase::End,
            category: "sched",
            name: "",
            notes: &[],
        };
        if record.kind == kind::SAMPLE {
            let mut notes = time_notes(from, stamp, time);
            notes.extend(sample_notes(&record, profile, &events));
            target.sink.add(&Entry {
                ns: time.ns,
                track: target.track(0, Lane::Task(tid, (tid == 0).then_some(cpu))),
                phase: Phase::Instant,
                category: "sample",
                name: &record
                    .ip()
                    .map_or("sample".into(), |ip| symbols.name(tid, ip)),
                notes: &notes,
                ..on_cpu
            })?;
            continue;
        }
        if std::mem::take(open) {
            target.sink.add(&on_cpu)?;
        }
        if record.kind == kind::LOST {
            let (phase, category, name) = (Phase::Instant, "loss", "lost events");
            target.sink.add(&Entry {
                phase,
                category,
                name,
                ..on_cpu
            })?;
        } else if record.switches_out() == Some(false) && tid != 0 {
            *open = true;
            let (phase, notes) = (Phase::Begin, &[("tid", Value::Unsigned(tid.into()))]);
            target.sink.add(&Entry {
                phase,
                name: command,
                notes,
                ..on_cpu
            })?;
        }
    }
    for (number, cpu) in cpus.into_iter().filter(|(_, cpu)| cpu.open) {
        target.end_stay(0, number, cpu.latest)?;
    }
    if timeless > 0 {
        target.outcome.warnings.push(format!(
            "{timeless} samples have no time or no task, and are left out: record with perf's -T"
        ));
    }
    if disordered > 0 {
        target.outcome.warnings.push(format!(
            "{disordered} context switches are out of order, and are left out: \
             record without perf's --overwrite and --per-thread"
        ));
    }
    if lost > 0 {
        target
            .outcome
            .warnings
            .push(format!("perf lost records in {lost} places"));
    }
    Ok(())
}

fn time_of(
    stamp: u64,
    cpu: u32,
    timeline: &mut Option<Timeline>,
    target: &mut Target,
) -> Result<Option<Time>> {
    let time = match timeline
        .as_mut()
        .map(|timeline| timeline.convert(cpu, stamp))
    {
        None => Ok(Time {
            ns: stamp,
            bound: 0,
        }),
        Some(Ok(time)) => Ok(time),
        Some(Err(error)) => Err(error.downcast()?),
    };
    Ok(target.account(cpu, time))
}

fn sample_notes(
    record: &Record,
    profile: &Profile,
    events: &[String],
) -> impl Iterator<Item = (&'static str, Value)> {
    let event = events.get(profile.event_of(record));
    let event = event.map(|name| ("event", Value::Text(name.clone())));
    event
        .into_iter()
        .chain(record.ip().map(|ip| ("ip", Value::Address(ip))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_with_two_names_gets_neither() {
        let mut symbols = super::Symbols::default();
        for line in [
            "  7    10 a b",
            "7 20 a",
            "7 20 b",
            "7 20 a",
            "7 30 [unknown]",
            "noise",
        ] {
            symbols.add(line);
        }
        let names = [0x10, 0x20, 0x30].map(|ip| symbols.name(7, ip));
        assert_eq!(names, ["a b", "0x20", "0x30"]);
    }
}
