// SPDX-License-Identifier: GPL-2.0

//! Sums a recording's calls by function and by path.

mod distribution;
mod overhead;

pub use distribution::Distribution;
pub use overhead::Overhead;

use crate::calls::{Call, Calls, Cost, Doubt, Findings, Paths};
use crate::tracedat::{Context, TraceDat};
use anyhow::Result;
use std::collections::BTreeMap;

/// One function's calls.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub calls: u64,
    pub self_cycles: u64,
    /// Where it recurses, nothing is counted twice.
    pub total: Cost,
    /// Of each call's total cycles.
    pub each: Distribution,
    /// Calls in doubt, which nothing above includes.
    pub left_out: u64,
    children: u64,
    outermost: u64,
    samples: overhead::Samples,
}

impl Totals {
    #[inline]
    fn add(&mut self, call: &Call) {
        self.calls += 1;
        self.self_cycles = self.self_cycles.wrapping_add(call.self_cycles);
        self.total.add(&call.total_once);
        self.total.wall_ns = self.total.wall_ns.wrapping_add(call.total_once.wall_ns);
        self.each.add(call.total.cycles);
        self.children += call.children;
        self.outermost += u64::from(!call.recursive);
        self.samples.add(call);
    }

    /// How much of `self_cycles` is the tracer's.
    pub fn self_overhead(&self, overhead: Overhead) -> u64 {
        let cycles = share(overhead, self.calls, self.children);
        cycles.min(self.self_cycles)
    }

    /// How much of `total.cycles` is the tracer's.
    pub fn total_overhead(&self, overhead: Overhead) -> u64 {
        let inner = self.total.calls.saturating_sub(self.outermost);
        share(overhead, self.total.calls, inner).min(self.total.cycles)
    }
}

fn share(overhead: Overhead, insides: u64, outsides: u64) -> u64 {
    let inside = insides.saturating_mul(overhead.inside);
    inside.saturating_add(outsides.saturating_mul(overhead.outside))
}

pub struct Summary {
    pub paths: Paths,
    /// In the order of [`Paths::functions`].
    pub functions: Vec<Totals>,
    /// Self cycles, in the order of [`Paths::paths`].
    pub by_path: Vec<u64>,
    pub left_out: BTreeMap<Doubt, u64>,
    pub findings: Findings,
    /// `None` if there are too few calls to tell.
    pub overhead: Option<Overhead>,
}

impl Summary {
    /// Reads one of [`TraceDat::event_buffers`]. `progress` gets the fraction that is done.
    pub fn of(trace: &TraceDat, buffer: usize, mut progress: impl FnMut(f64)) -> Result<Self> {
        let mut events = trace.events_of(&[buffer])?;
        let mut calls = Calls::new(trace, buffer)?;
        let (mut functions, mut by_path) = (Vec::<Totals>::new(), Vec::<u64>::new());
        let mut left_out = BTreeMap::new();
        let mut count = 0u16;
        while let Some(item) = events.next()? {
            if let Some(call) = calls.feed(&item)? {
                let totals = slot(&mut functions, call.function);
                if let Some(doubt) = call.doubt {
                    totals.left_out += 1;
                    *left_out.entry(doubt).or_default() += 1;
                } else {
                    totals.add(&call);
                    let own = slot(&mut by_path, call.path);
                    *own = own.wrapping_add(call.self_cycles);
                }
            }
            count = count.wrapping_add(1);
            if count == 0 {
                let (done, size) = events.progress();
                progress(done as f64 / size as f64);
            }
        }
        functions.resize_with(calls.paths.functions.len(), Totals::default);
        by_path.resize(calls.paths.paths.len(), 0);
        // The tracer takes a slightly shorter path in some interrupts.
        let all = calls.paths.functions.iter().zip(&functions);
        let in_tasks = all.filter(|(function, _)| function.context == Context::Task);
        let overhead = Overhead::measure(in_tasks.map(|(_, totals)| &totals.samples))
            .or_else(|| Overhead::measure(functions.iter().map(|totals| &totals.samples)));
        Ok(Self {
            overhead,
            findings: calls.findings(),
            paths: calls.paths,
            functions,
            by_path,
            left_out,
        })
    }
}

#[inline]
fn slot<T: Default>(table: &mut Vec<T>, index: u32) -> &mut T {
    if table.len() <= index as usize {
        table.resize_with(index as usize + 1, T::default);
    }
    &mut table[index as usize]
}
