// SPDX-License-Identifier: GPL-2.0

//! The note, in which `pmuclock record` describes a recording. It is written as markers in the
//! buffer of sync records, so that every reader of trace.dat can show it and `trace-cmd convert`
//! keeps it. A marker is short, so the note's lists take further ones.

use super::{counts, joint::Joint, marks::UserCode, Item, Measurement, Scheduler, TraceDat};
use crate::origin::Origin;
use anyhow::{ensure, Context, Result};
use pmuclock_core::counts::MAX_EVENTS;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
};

const KEY: &str = "pmuclock-recording: ";
const DAMAGED: &str = "its note is damaged: copy or record it again";
const LISTS_KEY: &str = "pmuclock-lists: 1\n";
/// The markers at the start and at the end of a span of [`Note::freeing`].
pub const FREEING: [&str; 2] = ["pmuclock-freeing: begins", "pmuclock-freeing: ends"];
/// Linux 6.1 cuts a marker off at 1,024 bytes.
const MARKER_BYTES: usize = 1000;
/// A reader skips a longer marker than any kernel takes, and spans of freeing beyond this many.
const LONGEST_MARKER: usize = 8192;
const MOST_FREEING: usize = 4096;

/// The tracer's cost, by CPU and then by turn: 0 is before the subject, and 1 after it.
pub type Costs = BTreeMap<(u32, u32), Measurement>;

/// The note is written when the recording starts, and again when it ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Note {
    pub origin: Origin,
    pub clock: String,
    /// The names of the events that were counted beside the clock.
    pub counted: Vec<String>,
    pub flight_recorder: bool,
    /// The clock that something else selected during the recording, if that happened.
    pub switched_to: Option<String>,
    /// Where that clock's stamps lie, if it counts nanoseconds.
    pub switched_stamps: Option<Range<u64>>,
    /// Why the recording ended before its subject, and when.
    pub ended_early: Option<String>,
    /// Whether this note was written at the end. If not, the recorder was killed.
    pub complete: bool,
    pub lists: Lists,
    /// The CPUs and stamps at which RCU may be freeing an ftrace filter that the recorder replaced.
    pub freeing: Vec<(u32, Range<u64>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists {
    /// The functions that the recorder stopped tracing at some point.
    pub folded: BTreeSet<String>,
    /// What the kernel could not record, and why.
    pub lacks: BTreeSet<String>,
    /// The recorder's own threads.
    pub recorder: BTreeSet<u32>,
    /// The tracer's cost on the clock.
    pub overhead: Costs,
    /// The tracer's cost in each event, by its index in [`Note::counted`].
    pub counted_overhead: BTreeMap<usize, Costs>,
    pub scheduler: Option<Scheduler>,
    /// Whether the tracer looked each call up in a filter that lists nearly all functions.
    pub looks_up: bool,
    /// The starts and ends, on `CLOCK_MONOTONIC`, of the times when the tracer may have hooked
    /// calls that it did not record.
    pub unhooking: BTreeSet<(u64, u64)>,
    /// Whether perf sampled the subject meanwhile.
    pub sampled: bool,
    /// The name of each CPU's PMU, on a machine with several kinds of core.
    pub cores: BTreeMap<u32, String>,
    pub user: UserCode,
    pub joint: Joint,
}

impl Note {
    /// The last note in `buffer`.
    pub(super) fn find(trace: &TraceDat, buffer: usize) -> Result<Option<Self>> {
        let Some(marker) = trace.format_named("ftrace", "print") else {
            return Ok(None);
        };
        let (mut events, mut found) = (trace.events_of(&[buffer])?, None::<Self>);
        let (mut lists, mut freeing) = (Lists::default(), Vec::new());
        while let Some(item) = events.next()? {
            let event = match item {
                Item::Event(event)
                    if event.id() == marker.id && event.data.len() <= LONGEST_MARKER =>
                {
                    event
                }
                _ => continue,
            };
            let text = event.text("buf").unwrap_or_default();
            if text.starts_with(FREEING[0]) {
                let has_room = freeing.len() < MOST_FREEING;
                freeing.extend(has_room.then_some((event.cpu, event.stamp..u64::MAX)));
            } else if text.starts_with(FREEING[1]) {
                let span = freeing.iter_mut().rfind(|span| span.0 == event.cpu);
                span.into_iter()
                    .for_each(|span| span.1.end = span.1.end.min(event.stamp));
            } else if let Some(lines) = text.strip_prefix(LISTS_KEY) {
                let added = lines.lines().try_for_each(|line| lists.add(line));
                added.context(DAMAGED)?;
            // On the raw clock the first note may be read last, if another CPU wrote it.
            } else if text.starts_with(KEY) && !found.as_ref().is_some_and(|note| note.complete) {
                found = Some(Self::parse(&text)?);
            }
        }
        Ok(found.map(|note| Self {
            lists,
            freeing,
            ..note
        }))
    }

    fn parse(text: &str) -> Result<Self> {
        let get = |key| text.lines().find_map(|line| line.strip_prefix(key));
        ensure!(
            get(KEY) == Some("1"),
            "it was recorded by a later release of pmuclock: use that one"
        );
        let counted = get("counted: ").unwrap_or_default().split_terminator(' ');
        let counted = Vec::from_iter(counted.map(String::from));
        ensure!(
            counted.len() <= MAX_EVENTS && counted.iter().all(|name| counts::is_fit_name(name)),
            DAMAGED
        );
        let range = |text| pair(text).map(|(start, end)| start..end);
        Ok(Self {
            origin: Origin::parse(text)?,
            clock: get("clock: ").context("its note names no clock")?.into(),
            counted,
            flight_recorder: get("flight_recorder: ") == Some("true"),
            switched_to: get("switched_to: ").map(Into::into),
            switched_stamps: get("switched_stamps: ").and_then(range),
            ended_early: get("ended_early: ").map(Into::into),
            complete: get("complete: ") == Some("true"),
            ..Self::default()
        })
    }

    /// The texts of the markers that hold the whole note.
    pub fn markers(&self) -> Vec<String> {
        let mut markers = self.lists.markers();
        markers.push(self.to_string());
        markers
    }
}

/// Writes the note's main marker, which has everything but the lists.
impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{KEY}1")?;
        writeln!(f, "clock: {}", self.clock)?;
        if !self.counted.is_empty() {
            writeln!(f, "counted: {}", self.counted.join(" "))?;
        }
        writeln!(f, "flight_recorder: {}", self.flight_recorder)?;
        if let Some(clock) = &self.switched_to {
            writeln!(f, "switched_to: {clock}")?;
        }
        if let Some(Range { start, end }) = self.switched_stamps {
            writeln!(f, "switched_stamps: {start} {end}")?;
        }
        if let Some(why) = &self.ended_early {
            writeln!(f, "ended_early: {}", why.replace(char::is_control, " "))?;
        }
        writeln!(f, "complete: {}", self.complete)?;
        self.origin.fmt(f)
    }
}

pub(super) fn pair(text: &str) -> Option<(u64, u64)> {
    let (start, end) = text.split_once(' ')?;
    Some((start.parse().ok()?, end.parse().ok()?))
}

fn add_cost(costs: &mut Costs, words: &str) -> Option<()> {
    let [cpu, turn, figures] = Vec::from_iter(words.splitn(3, ' ')).try_into().ok()?;
    let key = (cpu.parse().ok()?, turn.parse().ok()?);
    costs.insert(key, Measurement::parse(figures)?);
    Some(())
}

impl Lists {
    fn add(&mut self, line: &str) -> Option<()> {
        match line.split_once(": ") {
            Some(("folded", name)) => drop(self.folded.insert(name.into())),
            Some(("lacks", what)) => drop(self.lacks.insert(what.into())),
            Some(("recorder", tid)) => drop(self.recorder.insert(tid.parse().ok()?)),
            Some(("overhead", words)) => add_cost(&mut self.overhead, words)?,
            Some(("counted_overhead", words)) => {
                let (event, words) = words.split_once(' ')?;
                let costs = self.counted_overhead.entry(event.parse().ok()?);
                add_cost(costs.or_default(), words)?;
            }
            Some(("scheduler", figures)) => self.scheduler = Some(Scheduler::parse(figures)?),
            Some(("looks_up", value)) => self.looks_up = value == "true",
            Some(("unhooking", times)) => drop(self.unhooking.insert(pair(times)?)),
            Some(("sampled", value)) => self.sampled = value == "true",
            Some(("core", words)) => {
                let (cpu, pmu) = words.split_once(' ')?;
                self.cores.insert(cpu.parse().ok()?, pmu.into());
            }
            Some((key, value)) => self.user.add(key, value).and(self.joint.add(key, value))?,
            None => {}
        }
        Some(())
    }

    /// The texts of the markers that hold the lists. A reader merges the lists of all markers.
    pub fn markers(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.folded.iter().map(|name| format!("folded: {name}\n")));
        lines.extend(self.lacks.iter().map(|what| format!("lacks: {what}\n")));
        lines.extend(self.recorder.iter().map(|tid| format!("recorder: {tid}\n")));
        for ((cpu, turn), cost) in &self.overhead {
            lines.push(format!("overhead: {cpu} {turn} {cost}\n"));
        }
        for (event, costs) in &self.counted_overhead {
            for ((cpu, turn), cost) in costs {
                lines.push(format!("counted_overhead: {event} {cpu} {turn} {cost}\n"));
            }
        }
        lines.extend(self.scheduler.map(|cost| format!("scheduler: {cost}\n")));
        lines.extend(self.looks_up.then(|| "looks_up: true\n".into()));
        for (start, end) in &self.unhooking {
            lines.push(format!("unhooking: {start} {end}\n"));
        }
        lines.extend(self.sampled.then(|| "sampled: true\n".into()));
        lines.extend(
            self.cores
                .iter()
                .map(|(cpu, pmu)| format!("core: {cpu} {pmu}\n")),
        );
        lines.extend(self.user.lines());
        lines.extend(self.joint.lines());
        let mut markers = Vec::<String>::new();
        for line in lines {
            match markers.last_mut() {
                Some(marker) if marker.len() + line.len() <= MARKER_BYTES => *marker += &line,
                _ => markers.push(format!("{LISTS_KEY}{line}")),
            }
        }
        markers
    }
}
