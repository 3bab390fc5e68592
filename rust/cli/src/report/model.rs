// SPDX-License-Identifier: GPL-2.0

//! The report's figures. These types are also its JSON, which Documentation/report.md specifies.

use super::{grouped, printable, warnings};
use pmuclock_analysis::{
    calls::Function,
    summary::{self, Summary, Totals},
    tracedat::TraceDat,
};
use serde::Serialize;
use std::{cmp::Reverse, path::Path};

pub const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    pub format: u32,
    pub file: String,
    pub clock: String,
    pub events: u64,
    pub calls: u64,
    pub left_out_calls: u64,
    pub unpaired_events: u64,
    pub lost_events: u64,
    pub overhead: Option<Overhead>,
    pub warnings: Vec<String>,
    pub functions: Vec<Row>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Overhead {
    pub inside_cycles: u64,
    pub outside_cycles: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub function: String,
    pub context: &'static str,
    pub calls: u64,
    pub self_cycles: u64,
    pub total_cycles: u64,
    pub min_cycles: u64,
    pub median_cycles: u64,
    pub p99_cycles: u64,
    pub max_cycles: u64,
    pub wall_ns: u64,
    pub interrupt_cycles: u64,
    pub self_overhead_cycles: Option<u64>,
    pub total_overhead_cycles: Option<u64>,
    pub switches: u64,
    pub migrations: u64,
    pub left_out_calls: u64,
}

impl Report {
    pub fn new(path: &Path, trace: &TraceDat, buffer: usize, summary: &Summary) -> Self {
        let functions = summary.paths.functions.iter().zip(&summary.functions);
        let mut functions: Vec<_> = functions
            .filter(|(_, totals)| totals.calls + totals.left_out > 0)
            .map(|(function, totals)| Row::new(function, totals, summary.overhead))
            .collect();
        functions.sort_by_cached_key(|row| (Reverse(row.self_cycles), row.function.clone()));
        Self {
            format: FORMAT,
            file: printable(&path.to_string_lossy()),
            clock: trace.buffers[buffer].clock.clone(),
            events: summary.findings.events,
            calls: functions.iter().map(|row| row.calls).sum(),
            left_out_calls: summary.left_out.values().sum(),
            unpaired_events: summary.findings.unpaired,
            lost_events: summary.findings.lost_events,
            overhead: summary.overhead.map(|overhead| Overhead {
                inside_cycles: overhead.inside,
                outside_cycles: overhead.outside,
            }),
            warnings: warnings::list(trace, buffer, summary),
            functions,
        }
    }

    pub fn headline(&self) -> String {
        let (calls, events) = (grouped(self.calls), grouped(self.events));
        format!(
            "{}: {calls} calls in {events} events, on {}",
            self.file, self.clock
        )
    }

    pub fn overhead_line(&self) -> String {
        match self.overhead {
            Some(overhead) => format!(
                "The figures include the tracer's overhead: {} cycles inside each call, \
                 and {} more in its caller.",
                overhead.inside_cycles, overhead.outside_cycles
            ),
            None => "The figures include the tracer's overhead; there are too few calls to \
                     measure it."
                .into(),
        }
    }
}

impl Row {
    fn new(function: &Function, totals: &Totals, overhead: Option<summary::Overhead>) -> Self {
        Self {
            function: printable(&function.name),
            context: function.context.name(),
            calls: totals.calls,
            self_cycles: totals.self_cycles,
            total_cycles: totals.total.cycles,
            min_cycles: totals.each.min,
            median_cycles: totals.each.percentile(50),
            p99_cycles: totals.each.percentile(99),
            max_cycles: totals.each.max,
            wall_ns: totals.total.wall_ns,
            interrupt_cycles: totals.total.interrupts,
            self_overhead_cycles: overhead.map(|overhead| totals.self_overhead(overhead)),
            total_overhead_cycles: overhead.map(|overhead| totals.total_overhead(overhead)),
            switches: totals.total.switches,
            migrations: totals.total.migrations,
            left_out_calls: totals.left_out,
        }
    }

    /// A figure of its calls, of which there may be none.
    pub fn measured(&self, figure: u64) -> Option<u64> {
        (self.calls > 0).then_some(figure)
    }
}
