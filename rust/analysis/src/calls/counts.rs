// SPDX-License-Identifier: GPL-2.0

//! Charges the events of `record --count` to calls, or a guest's exits and waits.
//!
//! Each event has a [`Calls`] of its own, inside the clock's. It is given the same items, and so
//! finds the same calls, roles and doubts, and numbers functions and paths alike. Only the length of
//! a stretch and the tracer's cost are the event's own.

use super::{Call, Calls, Method};
use anyhow::Result;
use pmuclock_formats::tracedat::graph::Kind;
use pmuclock_formats::tracedat::{counts::Readings, Event, Item, Loss, TraceDat};
use std::{collections::BTreeMap, mem, rc::Rc};

/// What a guest's CPU did between two of its events, other than run the guest. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Away {
    /// All of that time as it was recorded, and the error of the part that the host's tracer took.
    pub gross: u64,
    pub gross_error: u64,
    pub exits: u64,
    /// The time of the exits, without the host's tracer and without the waits for a CPU.
    pub exit_ns: u64,
    pub exit_error: u64,
    pub wait_ns: u64,
}

impl Away {
    pub const WAIT: &'static str = "wait_ns";
    pub const UNITS: [&'static str; 3] = ["exits", "exit_ns", Self::WAIT];
}

/// A host's account of its guest's CPUs.
pub trait Hosted {
    /// It covers the exits that began after `from` and no later than `to`, and is `None` if the
    /// host's recording may lack some.
    fn away(&self, cpu: u32, from: u64, to: u64) -> Option<Away>;
}

enum Source<'a> {
    Readings(Readings<'a>),
    /// A host, the stamp of the CPU's previous event, and the sums of [`Away::UNITS`] until then.
    Host(Rc<dyn Hosted>, Option<u64>, [u64; 3]),
}

pub(super) struct Counting<'a> {
    /// By CPU, its counts, and whether its previous event had none.
    cpus: BTreeMap<u32, (Source<'a>, bool)>,
    /// Each event's calls, and the one that the latest item finished.
    pub events: Vec<(Calls<'a>, Option<Call>)>,
}

impl<'a> Counting<'a> {
    /// Gives `None` if the recording counted no events. `calls` makes those of one event.
    pub fn new(
        trace: &'a TraceDat,
        buffer: usize,
        method: &Method,
        calls: impl Fn(usize) -> Result<Calls<'a>>,
    ) -> Result<Option<Box<Self>>> {
        let count = method.counted(trace).len();
        if count == 0 {
            return Ok(None);
        }
        let source = |cpu| match &method.host {
            Some(host) => Ok(Source::Host(host.clone(), None, [0; 3])),
            None => trace.readings(cpu).map(Source::Readings),
        };
        let cpu = |cpu| Ok((cpu, (source(cpu)?, false)));
        let event = |index| Ok((calls(index)?, None));
        let cpus = trace.buffers[buffer].cpus().map(cpu);
        let events = (0..count).map(event);
        Ok(Some(Box::new(Self {
            cpus: cpus.collect::<Result<_>>()?,
            events: events.collect::<Result<_>>()?,
        })))
    }

    /// Gives `item` to `clock`, and then to each event's calls.
    #[inline(never)]
    pub fn feed(&mut self, clock: &mut Calls, item: &Item, kind: Kind) -> Result<Option<Call>> {
        let mut loss = None;
        if let Item::Event(event) = item {
            if event.buffer == clock.buffer {
                loss = self.read_counts(clock, event, kind)?.map(Item::Loss);
            }
        }
        let item = loss.as_ref().unwrap_or(item);
        let call = clock.take(item, kind)?;
        for (calls, latest) in &mut self.events {
            calls.stood_still = clock.stood_still;
            *latest = calls.take(item, kind)?;
        }
        Ok(call)
    }

    /// Tells each event's calls its count at `event`. Counts are never estimated, so if they are
    /// missing, this gives the loss that stands in for `event`.
    fn read_counts(
        &mut self,
        clock: &mut Calls,
        event: &Event,
        kind: Kind,
    ) -> Result<Option<Loss>> {
        let cpu = self.cpus.get_mut(&event.cpu);
        let (source, was_missing) = cpu.expect("a buffer's events come from its own CPUs");
        let counts = match source {
            Source::Readings(readings) => readings.at(event.stamp)?,
            Source::Host(host, previous, sums) => {
                // A stamp that goes back must not have the same exits counted again.
                let from = previous.unwrap_or(event.stamp);
                *previous = Some(event.stamp.max(from));
                host.away(event.cpu, from, event.stamp).map(|away| {
                    clock.away = (away.gross, away.gross_error);
                    self.events[1].0.away.1 = away.exit_error;
                    let more = [away.exits, away.exit_ns, away.wait_ns];
                    *sums = [0, 1, 2].map(|at| sums[at] + more[at]);
                    [sums[0], sums[1], sums[2], 0]
                })
            }
        };
        let continues = mem::replace(was_missing, counts.is_none());
        let Some(counts) = counts else {
            clock.findings.without_counts += u64::from(matches!(source, Source::Readings(_)));
            clock.pass_over(kind);
            for (calls, _) in &mut self.events {
                calls.pass_over(kind);
            }
            // A run of such events is one loss.
            clock.findings.losses -= u64::from(continues);
            return Ok(Some(Loss {
                buffer: event.buffer,
                cpu: event.cpu,
                from: event.stamp,
                until: event.stamp,
                count: Some(1),
            }));
        };
        for ((calls, _), count) in self.events.iter_mut().zip(counts) {
            calls.count = Some(count);
        }
        Ok(None)
    }
}

impl<'a> Calls<'a> {
    /// If [`Self::feed`] has just given a call, this gives the same call as each counted event
    /// measured it, beside that event's [`Self::unit`] and [`Self::overhead`].
    #[inline]
    pub fn counted(&self) -> impl Iterator<Item = (&Calls<'a>, &Call)> {
        let events = self.counting.iter().flat_map(|counting| &counting.events);
        events.filter_map(|(calls, latest)| Some((calls, latest.as_ref()?)))
    }

    /// Takes out the calls of each counted event.
    pub(crate) fn take_counted(&mut self) -> impl Iterator<Item = Calls<'a>> {
        let counting = self.counting.take().into_iter();
        counting.flat_map(|counting| counting.events.into_iter().map(|event| event.0))
    }
}
