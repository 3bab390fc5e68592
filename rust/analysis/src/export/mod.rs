// SPDX-License-Identifier: GPL-2.0

//! Merges recordings, from a host and its guests, into one timeline.
//!
//! Each [`Recording`] is read alone and gives [`Entry`]s in nanoseconds of the shared [`Axis`].
//! They are in order of time only within a [`Track`], so the text's writer has to sort them.

mod axis;
mod exits;
mod fields;
mod figures;
mod frequency;
mod profile;
mod stacks;
mod sync;
pub mod text;
mod trace;

pub use axis::Axis;
pub use stacks::Stacks;

use crate::calls::Method;
use crate::guests::{Arrows, Vcpus};
use crate::timeline::{self, Time};
use anyhow::{bail, ensure, Context, Result};
use pmuclock_formats::perf::Profile;
use pmuclock_formats::perfetto::{Entry, Lane, Phase, Track, Value};
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::{self, TraceDat};
use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    rc::Rc,
};

pub enum Contents {
    Trace(Box<TraceDat>),
    Profile(Box<Profile>, Stacks),
}

pub struct Recording {
    pub path: PathBuf,
    pub contents: Contents,
    pub side: Side,
}

/// How a recording belongs to those of a host and its guests. By default it does not.
#[derive(Default)]
pub struct Side {
    /// For a guest's recording, the guest's number.
    pub guest: Option<usize>,
    /// For a guest's trace, the host's threads that ran it.
    pub vcpus: Option<Rc<Vcpus>>,
    pub arrows: Arrows,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            let mut start = Vec::new();
            File::open(path)?.take(16).read_to_end(&mut start)?;
            if start.starts_with(tracedat::MAGIC) {
                Ok(Contents::Trace(TraceDat::read(File::open(path)?)?.into()))
            } else if Profile::is_one(&start) {
                Ok(Contents::Profile(
                    Profile::open(path)?.into(),
                    Stacks::default(),
                ))
            } else {
                bail!("it is neither a trace.dat nor a perf.data")
            }
        };
        let contents = read().with_context(|| format!("cannot read {}", path.display()))?;
        let (path, side) = (path.into(), Side::default());
        Ok(Self {
            path,
            contents,
            side,
        })
    }

    fn failure(&self) -> String {
        format!("cannot export {}", self.path.display())
    }
}

/// Takes the entries of a timeline.
pub type Sink<'a> = &'a mut dyn FnMut(&Entry) -> Result<()>;

/// What became of one recording.
#[derive(Default)]
pub struct Outcome {
    /// The greatest error of any converted time.
    pub bound: u64,
    /// Whether its times were converted before, with an error that it does not state.
    pub bound_is_unknown: bool,
    pub warnings: Vec<String>,
    /// Whether any stamp could be converted, how many could not, and the CPU and error of the first.
    placed: bool,
    left_out: u64,
    first_fault: Option<(u32, timeline::Error)>,
}

/// Where one recording's entries go.
struct Target<'a> {
    sink: Sink<'a>,
    progress: &'a mut dyn FnMut(f64),
    machine: usize,
    /// The recording, and the buffer in it that is being read.
    source: (usize, usize),
    /// The clock of this recording's machine that runs with the axis. `None` means that the stamps
    /// are used as they are.
    clock: Option<Timebase>,
    outcome: Outcome,
}

impl Target<'_> {
    fn entry(&self, ns: u64, lane: Lane, cpu: Option<u32>, phase: Phase) -> Entry<'static> {
        let (machine, source) = (self.machine, self.source);
        let track = Track {
            machine,
            source,
            lane,
        };
        Entry::new(ns, track, cpu, phase)
    }

    /// Begins the slice of a task's stay on `cpu`.
    fn begin_stay(&mut self, cpu: u32, ns: u64, tid: u32, command: &str) -> Result<()> {
        let notes = [("tid", Value::Unsigned(tid.into()))];
        let mut entry = self.entry(ns, Lane::Cpu(cpu), Some(cpu), Phase::Begin);
        (entry.category, entry.name, entry.notes) = ("sched", command, &notes);
        (self.sink)(&entry)
    }

    fn end_stay(&mut self, cpu: u32, ns: u64) -> Result<()> {
        let mut entry = self.entry(ns, Lane::Cpu(cpu), Some(cpu), Phase::End);
        entry.category = "sched";
        (self.sink)(&entry)
    }

    /// Marks the end of a stretch in which `cpu` lost events.
    fn loss(&mut self, cpu: u32, ns: u64, count: Option<u64>) -> Result<()> {
        let count = count.map(|count| ("count", Value::Unsigned(count)));
        let mut entry = self.entry(ns, Lane::Cpu(cpu), Some(cpu), Phase::Instant);
        (entry.category, entry.name, entry.notes) = ("loss", "lost events", count.as_slice());
        (self.sink)(&entry)
    }

    /// Adds a warning about `count` things, unless there are none.
    fn warn(&mut self, count: u64, warning: String) {
        self.outcome.warnings.extend((count > 0).then_some(warning));
    }

    /// Adds a stamp to the outcome, and gives its time if it has one.
    fn account(&mut self, cpu: u32, time: Result<Time, timeline::Error>) -> Option<Time> {
        let outcome = &mut self.outcome;
        outcome.placed |= time.is_ok();
        outcome.left_out += u64::from(time.is_err());
        outcome.first_fault = outcome.first_fault.or(time.err().map(|error| (cpu, error)));
        outcome.bound = outcome.bound.max(time.map_or(0, |time| time.bound));
        time.ok()
    }

    fn finish(mut self) -> Result<Outcome> {
        if let Some((cpu, error)) = self.outcome.first_fault {
            ensure!(
                self.outcome.placed,
                "none of its stamps can be converted, as on CPU {cpu} ({error}): {HOW_TO_RECORD}"
            );
            let count = self.outcome.left_out;
            let warning = format!("{count} events have no time, and are left out");
            self.warn(count, format!("{warning}: on CPU {cpu}, {error}"));
        }
        Ok(self.outcome)
    }
}

const HOW_TO_RECORD: &str = "record with `pmuclock record`";

/// The name of a task, or a stand-in if the recording has none.
fn command(tid: u32, name: Option<&str>) -> &str {
    name.unwrap_or(if tid == 0 { "idle" } else { "?" })
}

/// The notes that give an instant's original stamp and its error, if its time is an estimate.
fn time_notes(from: Option<Timebase>, stamp: u64, time: Time) -> Vec<(&'static str, Value)> {
    let original = from.map(|clock| (clock.name(), Value::Unsigned(stamp)));
    let notes = original
        .into_iter()
        .chain([("bound_ns", Value::Unsigned(time.bound))]);
    notes.filter(|_| time.bound > 0).collect()
}

/// `axis` comes from the same `recordings`. `progress` gets the fraction that is done.
pub fn export(
    recordings: &[Recording],
    axis: &Axis,
    method: &Method,
    sink: Sink,
    progress: &mut dyn FnMut(f64),
) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for (index, (recording, &(machine, clock))) in recordings.iter().zip(&axis.places).enumerate() {
        let mut sink_failed = false;
        let mut target = Target {
            sink: &mut |entry| sink(entry).inspect_err(|_| sink_failed = true),
            progress: &mut |done| progress((index as f64 + done) / recordings.len() as f64),
            machine,
            source: (index, 0),
            clock,
            outcome: Outcome::default(),
        };
        let read = match &recording.contents {
            Contents::Trace(trace) => trace::export(trace, method, &recording.side, &mut target),
            Contents::Profile(profile, stacks) => profile::export(profile, stacks, &mut target),
        };
        let outcome = match read.and_then(|()| target.finish()) {
            // Whatever a guest has sent costs only its own part.
            Err(error) if recording.side.guest.is_some() && !sink_failed => Ok(Outcome {
                warnings: vec![format!("the rest of it is left out: {error:#}")],
                ..Outcome::default()
            }),
            outcome => outcome,
        };
        outcomes.push(outcome.with_context(|| recording.failure())?);
    }
    Ok(outcomes)
}
