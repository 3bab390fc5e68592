// SPDX-License-Identifier: GPL-2.0

//! Merges recordings, from a host and its guests, into one timeline.
//!
//! Each [`Recording`] is read alone and gives [`Entry`]s in nanoseconds of the shared [`Axis`].
//! They are in order only within a [`Track`]; a [`Sink`] that needs more sorts them.

mod axis;
mod fields;
mod frequency;
pub mod perfetto;
mod profile;
pub mod text;
mod trace;

pub use axis::Axis;
pub use profile::Symbols;

use crate::calls::Method;
use crate::timeline::{self, Time};
use anyhow::{bail, ensure, Context, Result};
use pmuclock_formats::perf::Profile;
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::{self, TraceDat};
use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

pub enum Contents {
    Trace(Box<TraceDat>),
    Profile(Profile, Symbols),
}

pub struct Recording {
    pub path: PathBuf,
    pub contents: Contents,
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
                Ok(Contents::Profile(Profile::open(path)?, Symbols::default()))
            } else {
                bail!("it is neither a trace.dat nor a perf.data")
            }
        };
        let contents = read().with_context(|| format!("cannot read {}", path.display()))?;
        let path = path.into();
        Ok(Self { path, contents })
    }
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Lane {
    /// What runs on a CPU.
    Cpu(u32),
    Frequency(u32),
    /// A task, with its CPU where the number alone does not tell.
    Task(u32, Option<u32>),
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Track {
    /// An index into [`Axis::machines`].
    pub machine: usize,
    /// The recording, and the buffer in it. Two sources' slices may overlap, so cannot share a track.
    pub source: (usize, usize),
    pub lane: Lane,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Begin,
    /// Ends the track's latest open slice.
    End,
    Instant,
    Counter(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    Address(u64),
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unsigned(number) => number.fmt(f),
            Self::Signed(number) => number.fmt(f),
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

pub struct Entry<'a> {
    pub ns: u64,
    pub track: Track,
    /// A profile need not tell it.
    pub cpu: Option<u32>,
    /// The name of a [`Lane::Task`].
    pub command: &'a str,
    pub phase: Phase,
    pub category: &'static str,
    pub name: &'a str,
    pub notes: &'a [(&'a str, Value)],
}

pub trait Sink {
    fn add(&mut self, entry: &Entry) -> Result<()>;
}

/// What became of one recording.
#[derive(Default)]
pub struct Outcome {
    /// The greatest error of any converted time.
    pub bound: u64,
    pub warnings: Vec<String>,
}

/// Where one recording's entries go, and the account of its stamps.
struct Target<'a> {
    sink: &'a mut dyn Sink,
    progress: &'a mut dyn FnMut(f64),
    machine: usize,
    recording: usize,
    /// The axis, as this recording's machine knows it. `None` keeps the stamps as they are.
    clock: Option<Timebase>,
    outcome: Outcome,
    placed: u64,
    left_out: u64,
    first_fault: Option<(u32, timeline::Error)>,
}

impl Target<'_> {
    fn track(&self, buffer: usize, lane: Lane) -> Track {
        Track {
            machine: self.machine,
            source: (self.recording, buffer),
            lane,
        }
    }

    /// Ends the slice of the task that is on `cpu`.
    fn end_stay(&mut self, buffer: usize, cpu: u32, ns: u64) -> Result<()> {
        self.sink.add(&Entry {
            ns,
            track: self.track(buffer, Lane::Cpu(cpu)),
            cpu: Some(cpu),
            command: "",
            phase: Phase::End,
            category: "sched",
            name: "",
            notes: &[],
        })
    }

    /// Counts a stamp, and gives its time if it has one.
    fn account(&mut self, cpu: u32, time: Result<Time, timeline::Error>) -> Option<Time> {
        match time {
            Ok(time) => {
                self.placed += 1;
                self.outcome.bound = self.outcome.bound.max(time.bound);
            }
            Err(error) => {
                self.left_out += 1;
                self.first_fault.get_or_insert((cpu, error));
            }
        }
        time.ok()
    }

    fn finish(mut self) -> Result<Outcome> {
        if let Some((cpu, error)) = self.first_fault {
            ensure!(
                self.placed > 0,
                "none of its stamps can be converted, as on CPU {cpu} ({error}): {HOW_TO_RECORD}"
            );
            let count = self.left_out;
            let warning =
                format!("{count} events have no time, and are left out: on CPU {cpu}, {error}");
            self.outcome.warnings.push(warning);
        }
        Ok(self.outcome)
    }
}

const HOW_TO_RECORD: &str = "record with `pmuclock record`";

/// What an instant says of its own time.
fn time_notes(from: Option<Timebase>, stamp: u64, time: Time) -> Vec<(&'static str, Value)> {
    match from.filter(|_| time.bound > 0) {
        Some(clock) => vec![
            (clock.name(), Value::Unsigned(stamp)),
            ("bound_ns", Value::Unsigned(time.bound)),
        ],
        None => Vec::new(),
    }
}

/// `axis` comes from the same `recordings`. `progress` gets the fraction that is done.
pub fn export(
    recordings: &[Recording],
    axis: &Axis,
    method: &Method,
    sink: &mut dyn Sink,
    progress: &mut dyn FnMut(f64),
) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for (index, (recording, &(machine, clock))) in recordings.iter().zip(&axis.places).enumerate() {
        let mut target = Target {
            sink,
            progress: &mut |done| progress((index as f64 + done) / recordings.len() as f64),
            machine,
            recording: index,
            clock,
            outcome: Outcome::default(),
            placed: 0,
            left_out: 0,
            first_fault: None,
        };
        let read = match &recording.contents {
            Contents::Trace(trace) => trace::export(trace, method, &mut target),
            Contents::Profile(profile, symbols) => profile::export(profile, symbols, &mut target),
        };
        let outcome = read.and_then(|()| target.finish());
        outcomes
            .push(outcome.with_context(|| format!("cannot export {}", recording.path.display()))?);
    }
    Ok(outcomes)
}
