// SPDX-License-Identifier: GPL-2.0

//! Sums a recording's calls by function and by path.

mod distribution;

pub use distribution::Distribution;

use crate::calls::{Away, Call, Calls, Cost, Cycles, Doubt, Findings, Method, Paths, Role};
use crate::overhead::{Error, Overhead, GIVEN_UP};
use anyhow::Result;
use pmuclock_formats::tracedat::{graph::Kind, Item, TraceDat};
use std::{collections::BTreeMap, iter};

/// One function's calls.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub calls: u64,
    pub own: Cycles,
    /// Where it recurses, nothing is counted twice.
    pub total: Cost,
    /// The net totals of single calls. The second distribution has those that are [`Call::rough`].
    each: [Distribution; 2],
    /// How many of the calls are [`Call::mixed`].
    pub mixed: u64,
    /// Calls in doubt, which nothing above includes.
    pub left_out: u64,
    /// The parts of `own` and of `total` that the timer's interrupt ran.
    periodic: [i64; 2],
}

impl Totals {
    /// The net totals of single calls. Rough ones count only where there is no other.
    pub fn each(&self) -> &Distribution {
        &self.each[usize::from(self.each[0].is_empty())]
    }

    #[inline(always)]
    fn add(&mut self, call: &Call, periodic: bool) {
        self.calls += 1;
        self.mixed += u64::from(call.mixed);
        self.own.add(call.own);
        self.total.add(&call.total_once);
        self.total.wall_ns = self.total.wall_ns.wrapping_add(call.total_once.wall_ns);
        self.each[usize::from(call.rough)].add(call.total.cycles.net.max(0) as u64);
        if periodic {
            self.periodic[0] = self.periodic[0].wrapping_add(call.own.net);
            self.periodic[1] = self.periodic[1].wrapping_add(call.total_once.cycles.net);
        }
    }
}

/// A count of cycles as it is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figure {
    pub net: u64,
    pub gross: u64,
    /// How far from `net` the untraced code's cycles may be.
    pub error: Error,
}

#[derive(Default)]
pub struct Summary {
    /// What its figures count: see [`Calls::unit`].
    pub unit: String,
    /// The same calls, as each event of `record --count` measured them. These number their functions
    /// and paths as this one does.
    pub counts: Vec<Summary>,
    pub paths: Paths,
    /// In the order of [`Paths::functions`].
    pub functions: Vec<Totals>,
    /// Net self cycles, in the order of [`Paths::paths`].
    pub by_path: Vec<i64>,
    pub left_out: BTreeMap<Doubt, u64>,
    pub findings: Findings,
    pub overhead: Overhead,
}

impl Summary {
    /// Reads one of [`TraceDat::event_buffers`]. `progress` gets the fraction that is done.
    pub fn of(
        trace: &TraceDat,
        buffer: usize,
        method: &Method,
        mut progress: impl FnMut(f64),
    ) -> Result<Self> {
        let mut calls = Calls::new(trace, buffer, method)?;
        let mut summary = Self::default();
        let mut counts = Vec::from_iter(method.counted(trace).iter().map(|_| Self::default()));
        trace.for_each_batch(buffer, |batch| {
            batch.for_each_piece(|mut events| loop {
                events = calls.feed_calm(
                    events,
                    #[inline(always)]
                    |call| summary.add(call, call.periodic),
                );
                let [event, rest @ ..] = events else {
                    return Ok(());
                };
                let item = batch.item(trace, event);
                summary.feed(&mut counts, &mut calls, &item, event.kind)?;
                events = rest;
            })?;
            if let Some(loss) = batch.loss {
                calls.feed(&Item::Loss(loss))?;
            }
            progress(batch.done);
            Ok(())
        })?;
        // What was amiss, and how much the tasks were slowed, is the same for every event.
        let findings = calls.findings();
        let counts = counts.into_iter().zip(calls.take_counted());
        summary.counts =
            Vec::from_iter(counts.map(|(it, calls)| it.finish(calls, findings.clone())));
        Ok(summary.finish(calls, findings))
    }

    fn feed(
        &mut self,
        counts: &mut [Self],
        calls: &mut Calls,
        item: &Item,
        kind: Kind,
    ) -> Result<()> {
        if let Some(call) = calls.feed_decoded(item, kind)? {
            self.add(&call, call.periodic);
            for (summary, (calls, call)) in counts.iter_mut().zip(calls.counted()) {
                // More ticks do not make a vCPU wait more.
                summary.add(call, call.periodic && calls.unit != Away::WAIT);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, call: &Call, periodic: bool) {
        if call.role != Role::Shown {
            return;
        }
        let totals = slot(&mut self.functions, call.function);
        if let Some(doubt) = call.doubt {
            totals.left_out += 1;
            *self.left_out.entry(doubt).or_default() += 1;
        } else {
            totals.add(call, periodic);
            let own = slot(&mut self.by_path, call.path);
            *own = own.wrapping_add(call.own.net);
        }
    }

    fn finish(mut self, calls: Calls, findings: Findings) -> Self {
        self.functions
            .resize_with(calls.paths.functions.len(), Totals::default);
        self.by_path.resize(calls.paths.paths.len(), 0);
        Self {
            unit: calls.unit,
            overhead: calls.overhead,
            paths: calls.paths,
            findings,
            ..self
        }
    }

    /// This summary, and then that of each counted event.
    pub fn measures(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(&self.counts)
    }

    /// How many times as long the traced tasks ran as they would have. It is a lower bound, since
    /// the tracer also slows the calls that it does not record.
    pub fn slowdown(&self) -> f64 {
        let ran = self.findings.ran;
        (ran.gross as f64 / ran.net.max(1) as f64).max(1.0)
    }

    /// A program that tracing slows takes more timer ticks, so their share is added to the error.
    fn figure(&self, cycles: Cycles, periodic: i64, each: f64) -> Figure {
        let surplus = periodic as f64 * (1.0 - 1.0 / self.slowdown());
        Figure {
            net: cycles.net.max(0) as u64,
            gross: cycles.gross,
            error: self
                .overhead
                .error(cycles.records, cycles.unsure, each)
                .plus(surplus.max(0.0)),
        }
    }

    /// A function's self and total cycles.
    pub fn figures(&self, totals: &Totals) -> [Figure; 2] {
        let uneven = self.overhead.uneven;
        [
            self.figure(totals.own, totals.periodic[0], uneven),
            self.figure(totals.total.cycles, totals.periodic[1], uneven),
        ]
    }

    /// The sum of all functions' self cycles.
    pub fn grand_total(&self) -> Figure {
        let (mut cycles, mut periodic) = (Cycles::default(), 0i64);
        for totals in &self.functions {
            cycles.add(totals.own);
            periodic = periodic.wrapping_add(totals.periodic[0]);
        }
        // Some functions cost more to trace than the mean and others less, which cancels in the sum.
        let mut total = self.figure(cycles, periodic, 0.0);
        if self.overhead.measured && !self.paths.folded.is_empty() {
            total.error = total.error.plus(GIVEN_UP * total.net as f64);
        }
        total
    }
}

#[inline]
fn slot<T: Default>(table: &mut Vec<T>, index: u32) -> &mut T {
    if table.len() <= index as usize {
        table.resize_with(index as usize + 1, T::default);
    }
    &mut table[index as usize]
}
