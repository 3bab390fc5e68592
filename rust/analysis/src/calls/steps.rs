// SPDX-License-Identifier: GPL-2.0

//! What one CPU's sync records say about the stretch between two of its stamps.

use anyhow::Result;
use pmuclock_formats::{
    sync::Record,
    tracedat::{Note, SyncRecords},
};
use std::collections::BTreeSet;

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
    records: SyncRecords<'a>,
    /// Whether stamps are on `pmu_cycles`, and so include the offset.
    ordered: bool,
    unhooking: Option<&'a BTreeSet<(u64, u64)>>,
    next: Option<Record>,
    /// The greatest stamp that comes before `next`.
    boundary: u64,
    /// What is known of the stamps between the previous record and `next`.
    present: Stretch,
    /// Whether the CPU has any sync record.
    pub any: bool,
}

impl<'a> Steps<'a> {
    pub fn new(records: SyncRecords<'a>, ordered: bool, note: Option<&'a Note>) -> Result<Self> {
        let mut steps = Self {
            records,
            ordered,
            unhooking: note.map(|note| &note.lists.unhooking),
            next: None,
            boundary: 0,
            present: Stretch::default(),
            any: false,
        };
        steps.shift()?;
        steps.any = steps.next.is_some();
        Ok(steps)
    }

    /// Describes the stretch from the previous call's stamp to this one's.
    #[inline]
    pub fn advance(&mut self, stamp: u64) -> Result<Stretch> {
        let mut stretch = self.present;
        while stamp > self.boundary {
            if self.ordered {
                let step = self.next.map_or(0, |record| record.step);
                stretch.stepped = stretch.stepped.saturating_add(step);
            }
            self.shift()?;
            stretch.stopped |= self.present.stopped;
            stretch.blind |= self.present.blind;
            stretch.unhooking |= self.present.unhooking;
        }
        Ok(stretch)
    }

    /// Whether the records prove that the module had its counter at `stamp`, which must be the last
    /// one given to [`Self::advance`]. A stamp that equals a record's proves nothing, because the
    /// counter may have stopped just after that record.
    pub fn vouches_for(&self, stamp: u64) -> bool {
        self.any && !self.present.stopped && stamp < self.boundary
    }

    fn shift(&mut self) -> Result<()> {
        let last = self.next;
        self.next = self.records.next()?;
        let offset_before = |record: Record| record.offset.wrapping_sub(record.step);
        self.boundary = match self.next {
            Some(next) if self.ordered => next.raw.wrapping_add(offset_before(next)),
            Some(next) => next.raw,
            None => u64::MAX,
        };
        // Lost records do no harm if the offset shows that none of them had a step.
        let known = last.zip(self.next);
        let known = known.is_some_and(|(last, next)| last.offset == offset_before(next));
        let from = last.map_or(0, |record| record.mono);
        let until = self.next.map_or(u64::MAX, |record| record.mono);
        // Folds do not overlap, so only the last one that has begun can still be going on.
        let begun = self.unhooking.map(|times| times.range(..(until, 0)));
        let latest = begun.and_then(|mut times| times.next_back());
        self.present = Stretch {
            stepped: 0,
            stopped: last.iter().chain(&self.next).any(|r| !r.is_counting()),
            blind: self.ordered && !known,
            unhooking: latest.is_some_and(|&(_, end)| end > from),
        };
        Ok(())
    }
}
