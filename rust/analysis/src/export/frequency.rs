// SPDX-License-Identifier: GPL-2.0

//! A CPU's effective frequency: the cycles that it counted, over the time that passed.

use super::{Lane, Phase, Target};
use anyhow::Result;
use pmuclock_formats::sync::{Record, Timebase};

/// Stretches between sync records are joined until they last this long, or a long one follows.
const WINDOW_NS: u64 = 1_000_000;

pub(super) struct Frequency {
    pub cpu: u32,
    pub clock: Timebase,
    /// The first and the latest record of the time that has no value yet.
    pub window: Option<(Record, Record)>,
}

impl Frequency {
    pub fn push(&mut self, record: Record, target: &mut Target) -> Result<()> {
        let (mut start, last) = self.window.unwrap_or((record, record));
        let is_long = |from: &Record| self.ns(from, &record) >= WINDOW_NS;
        if is_long(&last) && self.add(&start, &last, target)? {
            start = last;
        }
        if is_long(&start) && self.add(&start, &record, target)? {
            start = record;
        }
        self.window = record.is_counting().then_some((start, record));
        Ok(())
    }

    pub fn finish(self, target: &mut Target) -> Result<()> {
        let add = |(start, last)| self.add(&start, &last, target).map(drop);
        self.window.map_or(Ok(()), add)
    }

    fn ns(&self, from: &Record, to: &Record) -> u64 {
        self.clock.at(to).saturating_sub(self.clock.at(from))
    }

    /// Adds the frequency between two records, if it is known to within 1%, and says whether it is.
    /// The error comes from each record's `span`, which is how far apart its clocks were read.
    fn add(&self, from: &Record, to: &Record, target: &mut Target) -> Result<bool> {
        let ns = self.ns(from, to);
        if ns / 100 <= from.span.saturating_add(to.span) {
            return Ok(false);
        }
        let mhz = Phase::Counter(1000.0 * to.raw.saturating_sub(from.raw) as f64 / ns as f64);
        let entry = target.entry(self.clock.at(from), Lane::Frequency(self.cpu), None, mhz);
        (target.sink)(&entry).map(|()| true)
    }
}
