// SPDX-License-Identifier: GPL-2.0

//! What one CPU's sync records say about the stretch between two of its stamps.

use anyhow::Result;
use pmuclock_formats::{
    sync::{Count, Record, Timebase},
    tracedat::{Note, SyncRecords},
};
use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

#[derive(Clone, Copy, Default)]
pub struct Stretch {
    /// How far the clock was stepped in it. That much of its length is not cycles.
    pub stepped: u64,
    /// Whether the module was without its counter for any of it.
    pub stopped: bool,
    /// Whether it may hold a step that no record gives.
    pub blind: bool,
    /// Whether the tracer may have hooked calls in it that it did not record.
    pub unhooking: bool,
}

pub struct Steps<'a> {
    /// Where the records come from, unless the caller reads them and uses [`Self::push`].
    records: Option<SyncRecords<'a>>,
    /// The records after `next` that have been pushed.
    pushed: VecDeque<Record>,
    clock: Timebase,
    unhooking: Option<&'a BTreeSet<(u64, u64)>>,
    next: Option<Record>,
    /// The greatest stamp that comes before `next`.
    boundary: u64,
    /// What is known of the stamps between the previous record and `next`.
    present: Stretch,
    /// What has held since the last call of [`Self::advance`].
    passed: Stretch,
    /// Whether the CPU has any sync record.
    pub any: bool,
}

impl<'a> Steps<'a> {
    pub fn new(
        records: Option<SyncRecords<'a>>,
        clock: Timebase,
        note: Option<&'a Note>,
    ) -> Result<Self> {
        let mut steps = Self {
            records,
            pushed: VecDeque::new(),
            clock,
            unhooking: note.map(|note| &note.lists.unhooking),
            next: None,
            boundary: 0,
            present: Stretch::default(),
            passed: Stretch::default(),
            any: false,
        };
        steps.start()?;
        Ok(steps)
    }

    fn start(&mut self) -> Result<()> {
        self.shift()?;
        (self.any, self.passed) = (self.next.is_some(), self.present);
        Ok(())
    }

    /// Describes the stretch from the previous call's stamp to this one's.
    #[inline]
    pub fn advance(&mut self, stamp: u64) -> Result<Stretch> {
        while stamp > self.boundary {
            self.pass()?;
        }
        Ok(mem::replace(&mut self.passed, self.present))
    }

    /// Up to which stamp [`Self::advance`] has nothing to report that matters between two calls'
    /// events. An unknown step matters there only to the idle task.
    #[inline(always)]
    pub fn calm_until(&self, is_idle: bool) -> u64 {
        let Stretch {
            stepped,
            stopped,
            blind,
            unhooking,
        } = self.passed;
        match stepped > 0 || stopped || unhooking || (blind && (is_idle || !self.present.blind)) {
            true => 0,
            false => self.boundary,
        }
    }

    /// Whether another record must be pushed before [`Self::advance`] can reach `stamp`.
    pub fn needs_more(&self, stamp: u64) -> bool {
        !self.any || stamp > self.boundary
    }

    /// Takes the CPU's next record. The next call of [`Self::advance`] will reach at least `stamp`.
    pub fn push(&mut self, record: Record, stamp: u64) -> Result<()> {
        // A counter that stands still makes any number of like records, and one of them will do.
        let state = |record: &Record| self.clock.count(record);
        if self.pushed.back().map(state) == Some(state(&record)) {
            self.pushed.pop_back();
        }
        self.pushed.push_back(record);
        if !self.any {
            self.start()?;
        }
        while stamp > self.boundary && !self.pushed.is_empty() {
            self.pass()?;
        }
        Ok(())
    }

    /// Moves past the record `next`.
    fn pass(&mut self) -> Result<()> {
        let step = self.next.map_or(0, |record| self.clock.count(&record).step);
        self.passed.stepped = self.passed.stepped.saturating_add(step);
        self.shift()?;
        self.passed.stopped |= self.present.stopped;
        self.passed.blind |= self.present.blind;
        self.passed.unhooking |= self.present.unhooking;
        Ok(())
    }

    /// Whether the records prove that the module had its counter at `stamp`, which must be the last
    /// one given to [`Self::advance`]. A stamp that equals a record's proves nothing, because the
    /// counter may have stopped just after that record.
    pub fn vouches_for(&self, stamp: u64) -> bool {
        self.any && !self.present.stopped && stamp < self.boundary
    }

    fn shift(&mut self) -> Result<()> {
        let last = self.next;
        self.next = match &mut self.records {
            Some(records) => records.next()?,
            None => self.pushed.pop_front(),
        };
        let counts = [last, self.next].map(|record| Some(self.clock.count(&record?)));
        let offset_before = |count: Count| count.offset.wrapping_sub(count.step);
        self.boundary =
            counts[1].map_or(u64::MAX, |next| next.raw.wrapping_add(offset_before(next)));
        // Lost records do no harm if the offset shows that none of them had a step.
        let known =
            matches!(counts, [Some(last), Some(next)] if last.offset == offset_before(next));
        let from = last.map_or(0, |record| record.mono);
        let until = self.next.map_or(u64::MAX, |record| record.mono);
        // Folds do not overlap, so only the last one that has begun can still be going on.
        let begun = self.unhooking.map(|times| times.range(..(until, 0)));
        let latest = begun.and_then(|mut times| times.next_back());
        self.present = Stretch {
            stepped: 0,
            stopped: counts.iter().flatten().any(|count| !count.is_counting),
            blind: self.clock.has_steps() && !known,
            unhooking: latest.is_some_and(|&(_, end)| end > from),
        };
        Ok(())
    }
}
