// SPDX-License-Identifier: GPL-2.0

//! Charges the events of `record --count` to calls.
//!
//! Each event has a [`Calls`] of its own, inside the clock's. It is given the same items, and so
//! finds the same calls, roles and doubts, and numbers functions and paths alike. Only the length of
//! a stretch and the tracer's cost are the event's own.

use super::{Call, Calls};
use anyhow::Result;
use pmuclock_formats::tracedat::{counts::Readings, Event, Item, Loss, TraceDat};
use std::{collections::BTreeMap, mem};

pub(super) struct Counting<'a> {
    /// By CPU, its readings, and whether its previous event had none.
    cpus: BTreeMap<u32, (Readings<'a>, bool)>,
    /// Each event's calls, and the one that the latest item finished.
    pub events: Vec<(Calls<'a>, Option<Call>)>,
}

impl<'a> Counting<'a> {
    /// Gives `None` if the recording counted no events. `calls` makes those of one event.
    pub fn new(
        trace: &'a TraceDat,
        buffer: usize,
        calls: impl Fn(usize) -> Result<Calls<'a>>,
    ) -> Result<Option<Box<Self>>> {
        if trace.counted().is_empty() {
            return Ok(None);
        }
        let cpu = |cpu| Ok((cpu, (trace.readings(cpu)?, false)));
        let event = |index| Ok((calls(index)?, None));
        let cpus = trace.buffers[buffer].cpus().map(cpu);
        let events = (0..trace.counted().len()).map(event);
        Ok(Some(Box::new(Self {
            cpus: cpus.collect::<Result<_>>()?,
            events: events.collect::<Result<_>>()?,
        })))
    }

    /// Gives `item` to `clock`, and then to each event's calls.
    #[inline(never)]
    pub fn feed(&mut self, clock: &mut Calls, item: &Item) -> Result<Option<Call>> {
        let mut loss = None;
        if let Item::Event(event) = item {
            if event.buffer == clock.buffer {
                loss = self.read_counts(clock, event)?.map(Item::Loss);
            }
        }
        let item = loss.as_ref().unwrap_or(item);
        let call = clock.take(item)?;
        for (calls, latest) in &mut self.events {
            calls.stood_still = clock.stood_still;
            *latest = calls.take(item)?;
        }
        Ok(call)
    }

    /// Tells each event's calls its count at `event`. Counts are never estimated, so if they are
    /// missing, this gives the loss that stands in for `event`.
    fn read_counts(&mut self, clock: &mut Calls, event: &Event) -> Result<Option<Loss>> {
        let cpu = self.cpus.get_mut(&event.cpu);
        let (readings, was_missing) = cpu.expect("a buffer's events come from its own CPUs");
        let counts = readings.at(event.stamp)?;
        let continues = mem::replace(was_missing, counts.is_none());
        let Some(counts) = counts else {
            clock.findings.without_counts += 1;
            clock.pass_over(event)?;
            for (calls, _) in &mut self.events {
                calls.pass_over(event)?;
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
