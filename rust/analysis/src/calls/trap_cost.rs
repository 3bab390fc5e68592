// SPDX-License-Identifier: GPL-2.0

//! What a trap costs outside the kernel's traced calls, from a trace of empty regions or functions.
//!
//! The traced calls of a trap are taken out as they were recorded. What remains is the kernel's
//! entry code, the CPU's own cost of entering and leaving, and the library's code. It is the same
//! every time, and is measured here by the rules by which [`super::Calls`] charges a call.

use super::paths::is_recording;
use super::traps::{is_common, Root, Roots};
use anyhow::Result;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::marks::{Code, MarkLayout, EMPTY_FUNCTIONS};
use pmuclock_formats::tracedat::{context_of, pid_of, ring::Page, Context, Measurement, Symbols};
use std::collections::BTreeSet;

/// With fewer undisturbed stretches than this on either side of a mark, there is no result.
const ENOUGH: usize = 8;
/// Real traps take slightly other paths than these. This is that error, as a share of their cost.
const LEAST_ERROR: f64 = 0.05;

/// An event, and whether it begins something if it is a mark.
struct Seen {
    stamp: u64,
    kind: Kind,
    begins: Option<bool>,
    /// Whether it is an interrupt's, another task's or the scheduler's.
    disturbs: bool,
    /// Whether it is the entry of a call that is taken out whole.
    hides: bool,
}

pub struct TrapCost<'a> {
    layout: &'a Layout,
    marks: &'a MarkLayout,
    symbols: &'a Symbols,
    batches: Vec<Vec<Seen>>,
    /// The addresses of the traps' outermost functions. Folding one would change the cost.
    pub roots: BTreeSet<u64>,
}

impl<'a> TrapCost<'a> {
    pub fn new(layout: &'a Layout, marks: &'a MarkLayout, symbols: &'a Symbols) -> Self {
        Self {
            layout,
            marks,
            symbols,
            batches: Vec::new(),
            roots: BTreeSet::new(),
        }
    }

    /// Takes one CPU's pages from a time in which the thread `pid` did nothing but make marks.
    pub fn add_batch<'b>(&mut self, pid: u32, pages: impl Iterator<Item = &'b [u8]>) -> Result<()> {
        let (mut roots, mut batch) = (
            Roots::new(self.symbols, self.marks.has_probes()),
            Vec::new(),
        );
        for bytes in pages {
            let mut page = Page::live(bytes)?;
            if page.missed.is_some() {
                return Ok(());
            }
            while let Some(event) = page.next(bytes)? {
                let event = &bytes[event];
                let (kind, mark) = (self.layout.decode(event)?, self.marks.decode(event)?);
                let (task, context) = (
                    pid_of(event),
                    mark.map_or(context_of(event), |_| Context::Task),
                );
                roots.add((task, None), context, kind, mark.is_some());
                let schedules = matches!(kind, Kind::Switch { .. } | Kind::Waking { .. });
                // The user's uprobes may be on a function that the recorder calls too.
                let is_other = mark.is_some_and(|mark| match mark.code {
                    Code::Function { number, .. } => !EMPTY_FUNCTIONS.contains(&number),
                    Code::Region(_) => false,
                });
                batch.push(Seen {
                    stamp: page.stamp,
                    kind,
                    begins: mark.filter(|_| !is_other).map(|mark| mark.begins),
                    disturbs: task != pid || context != Context::Task || schedules || is_other,
                    hides: false,
                });
            }
        }
        let mut roots = roots.found.into_iter();
        for seen in &mut batch {
            if let Kind::Entry { address, depth } = seen.kind {
                let is_trap = depth == 0 && roots.next() > Some(Root::Work);
                let name = self.symbols.function(address);
                self.roots
                    .extend((is_trap && !is_common(&name)).then_some(address));
                seen.hides = is_trap || is_recording(&name);
            }
        }
        self.batches.push(batch);
        Ok(())
    }

    /// Gives the cost between a begin and its end as `inside`, and that between an end and the next
    /// begin as `outside`. `call` is the cost of a traced call, and `count` turns a stamp into the
    /// count that is being measured.
    pub fn measure(
        &self,
        call: Measurement,
        count: impl Fn(u64) -> Option<u64>,
    ) -> Option<Measurement> {
        let mut sides = [Vec::new(), Vec::new()];
        for batch in &self.batches {
            // The net count since the previous mark, unless something has disturbed it.
            let (mut sum, mut hidden, mut previous) = (None::<f64>, None, None);
            for seen in batch {
                let before = std::mem::replace(&mut previous, count(seen.stamp));
                let gross = before
                    .zip(previous)
                    .and_then(|(from, to)| to.checked_sub(from));
                let tracer = match seen.kind {
                    Kind::Entry { .. } => call.outside,
                    Kind::Exit { .. } => call.inside,
                    _ => call.per_call() / 2.0,
                };
                let net = |gross| {
                    if hidden.is_some() {
                        0.0
                    } else {
                        gross as f64 - tracer
                    }
                };
                sum = sum.zip(gross).map(|(sum, gross)| sum + net(gross));
                sum = sum.filter(|_| !seen.disturbs);
                match (seen.kind, seen.begins) {
                    (Kind::Entry { depth, .. }, _) if seen.hides => hidden = hidden.or(Some(depth)),
                    (Kind::Exit { depth, .. }, _) if hidden == Some(depth) && !seen.disturbs => {
                        hidden = None
                    }
                    (_, Some(begins)) => sides[usize::from(begins)].extend(sum.replace(0.0)),
                    _ => {}
                }
            }
        }
        let [inside, outside] = sides.map(middle);
        let ((inside, a, count), (outside, b, _)) = inside.zip(outside)?;
        let spread = a.hypot(b);
        Some(Measurement {
            inside,
            outside,
            error: 3.0 * spread / count.sqrt() + LEAST_ERROR * (inside + outside),
            spread,
        })
    }
}

/// The mean and the standard deviation of `values` without their highest and lowest eighths, and how
/// many that leaves.
fn middle(mut values: Vec<f64>) -> Option<(f64, f64, f64)> {
    values.sort_by(f64::total_cmp);
    let kept = &values[values.len() / 8..values.len() - values.len() / 8];
    let count = kept.len() as f64;
    let mean = kept.iter().sum::<f64>() / count;
    let variance = kept.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
    (values.len() >= ENOUGH).then_some((mean.max(0.0), variance.sqrt(), count))
}
