// SPDX-License-Identifier: GPL-2.0

//! The report's figures. These types are also its JSON, which Documentation/report.md specifies.
//! The fields that are named for cycles hold the report's unit, and `columns.rs` renames them.

use super::{counts::Counts, grouped, printable, warnings};
use pmuclock_analysis::{calls::Method, overhead::Error, summary::Summary};
use pmuclock_formats::tracedat::TraceDat;
use serde::Serialize;
use std::{cmp::Reverse, path::Path};

pub const FORMAT: u32 = 2;

#[derive(Serialize)]
pub struct Report {
    pub format: u32,
    pub file: String,
    pub clock: String,
    /// What its figures count: the clock's unit, or a counted event's name.
    pub unit: String,
    pub events: u64,
    pub calls: u64,
    pub left_out_calls: u64,
    pub unpaired_events: u64,
    pub lost_events: u64,
    /// Whether the recording lacks nothing, so that its total can be compared with another's.
    pub whole: bool,
    pub total_cycles: u64,
    pub gross_total_cycles: u64,
    pub total_error_cycles: u64,
    /// The grand totals of the counted events.
    #[serde(
        skip_serializing_if = "Counts::is_empty",
        serialize_with = "Counts::serialize_totals"
    )]
    pub counts: Counts,
    /// This and `overhead` are `None` with `--gross`, which does not work out the tracer's cost.
    pub slowdown: Option<f64>,
    pub overhead: Option<Overhead>,
    pub folded: Vec<String>,
    pub warnings: Vec<String>,
    pub functions: Vec<Row>,
    #[serde(skip)]
    pub error: Error,
    /// The ID of the boot in which the tracer's cost was measured, or `None` if it is estimated.
    #[serde(skip)]
    pub measured_in: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Overhead {
    pub inside_cycles: u64,
    pub outside_cycles: u64,
    pub error_cycles: u64,
    pub measured: bool,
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
    pub gross_self_cycles: u64,
    pub gross_total_cycles: u64,
    pub switches: u64,
    pub migrations: u64,
    /// This is `None` unless the machine has several kinds of core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mixed_core_calls: Option<u64>,
    pub left_out_calls: u64,
    pub self_error_cycles: u64,
    pub total_error_cycles: u64,
    #[serde(skip_serializing_if = "Counts::is_empty")]
    pub counts: Counts,
    /// The errors of the self and the total cycles, split into the parts that `--diff` needs.
    #[serde(skip)]
    pub errors: [Error; 2],
}

impl Report {
    pub fn new(
        path: &Path,
        trace: &TraceDat,
        buffer: usize,
        method: &Method,
        summary: &Summary,
    ) -> Self {
        let is_hybrid = trace.note.iter().any(|note| !note.lists.cores.is_empty());
        let mut functions: Vec<_> = (0..summary.functions.len())
            .map(|index| Row::new(summary, index, is_hybrid))
            .filter(|row| row.calls + row.left_out_calls > 0)
            .collect();
        functions.sort_by_cached_key(|row| (Reverse(row.self_cycles), row.function.clone()));
        let (total, cost) = (summary.grand_total(), summary.overhead.typical);
        let measured = trace.note.as_ref().filter(|_| summary.overhead.measured);
        let left_out_calls = summary.left_out.values().sum();
        Self {
            format: FORMAT,
            file: printable(&path.to_string_lossy()),
            clock: trace.buffers[buffer].clock.clone(),
            unit: summary.unit.clone(),
            events: summary.findings.events,
            calls: functions.iter().map(|row| row.calls).sum(),
            left_out_calls,
            unpaired_events: summary.findings.unpaired,
            lost_events: summary.findings.lost_events,
            whole: left_out_calls + summary.findings.losses == 0 && !trace.lacks_events(buffer),
            total_cycles: total.net,
            gross_total_cycles: total.gross,
            total_error_cycles: total.error.cycles(),
            counts: Counts::new(summary, |it| [it.grand_total(); 2]),
            slowdown: (!method.gross).then(|| (100.0 * summary.slowdown()).round() / 100.0),
            overhead: (!method.gross).then_some(Overhead {
                inside_cycles: cost.inside.round() as u64,
                outside_cycles: cost.outside.round() as u64,
                error_cycles: cost.error.ceil() as u64,
                measured: summary.overhead.measured,
            }),
            folded: method.folded.iter().map(|name| printable(name)).collect(),
            warnings: warnings::list(trace, buffer, summary),
            functions,
            error: total.error,
            measured_in: measured.map(|note| note.origin.boot_id.clone()),
        }
    }

    pub fn total_line(&self) -> String {
        let (total, error) = (grouped(self.total_cycles), grouped(self.total_error_cycles));
        let unit = &self.unit;
        let of = match self.whole {
            true => "",
            false => " of the calls that are whole",
        };
        match self.slowdown {
            Some(slowdown) => format!(
                "Total{of}: {total} ± {error} {unit}. Tracing made the tasks at least \
                 {slowdown:.1} times as slow."
            ),
            None => format!("Total{of}: {total} {unit} as recorded, with the tracer's."),
        }
    }

    fn overhead_line(&self) -> Option<String> {
        let cost = self.overhead?;
        Some(format!(
            "The tracer's cost is taken out: {} ± {} {} a call, {}.",
            grouped(cost.inside_cycles.saturating_add(cost.outside_cycles)),
            grouped(cost.error_cycles),
            self.unit,
            match cost.measured {
                true => "as measured while recording",
                false => "as estimated from the cheapest calls",
            }
        ))
    }

    fn counts_line(&self) -> Option<String> {
        let totals = self.counts.events.iter().map(|count| {
            let (total, error) = (count.total.net, count.total.error.cycles());
            format!("{} ± {} {}", grouped(total), grouped(error), count.unit)
        });
        let ipc = self.counts.ipc.and_then(|[_, total]| total);
        let all = Vec::from_iter(totals.chain(ipc.map(|ipc| format!("IPC {ipc:.2}"))));
        (!all.is_empty()).then(|| format!("Counted: {}.", all.join("; ")))
    }

    /// The lines that stand above a table or a flame graph.
    pub fn captions(&self) -> Vec<String> {
        let Self { file, clock, .. } = self;
        let (calls, events) = (grouped(self.calls), grouped(self.events));
        let headline = format!("{file}: {calls} calls in {events} events, on {clock}");
        let lines = [headline, self.total_line()];
        let further = self.counts_line().into_iter().chain(self.overhead_line());
        lines.into_iter().chain(further).collect()
    }
}

impl Row {
    fn new(summary: &Summary, index: usize, is_hybrid: bool) -> Self {
        let (function, totals) = (&summary.paths.functions[index], &summary.functions[index]);
        let [own, total] = summary.figures(totals);
        let (min_cycles, max_cycles) = totals.each().range();
        Self {
            function: printable(&function.name),
            context: function.context.name(),
            calls: totals.calls,
            self_cycles: own.net,
            total_cycles: total.net,
            min_cycles,
            median_cycles: totals.each().percentile(50),
            p99_cycles: totals.each().percentile(99),
            max_cycles,
            wall_ns: totals.total.wall_ns,
            interrupt_cycles: totals.total.interrupts.max(0) as u64,
            gross_self_cycles: own.gross,
            gross_total_cycles: total.gross,
            self_error_cycles: own.error.cycles(),
            total_error_cycles: total.error.cycles(),
            counts: Counts::new(summary, |it| it.figures(&it.functions[index])),
            errors: [own.error, total.error],
            switches: totals.total.switches,
            migrations: totals.total.migrations,
            mixed_core_calls: is_hybrid.then_some(totals.mixed),
            left_out_calls: totals.left_out,
        }
    }
}
