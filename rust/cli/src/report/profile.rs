// SPDX-License-Identifier: GPL-2.0

//! The report of a profile's samples. Its types are also its JSON, which
//! Documentation/samples.md specifies.

use super::{
    csv, grouped, printable,
    table::{self, Column},
    tree::Tree,
};
use anyhow::{ensure, Result};
use pmuclock_analysis::samples::{Event, Samples, SCRIPT_OPTIONS};
use pmuclock_formats::perf::{records::kind, Profile};
use pmuclock_record::perf::script;
use serde::Serialize;
use serde_json::json;
use std::{cmp::Reverse, path::Path};

pub const TRACED: &str = "the samples were taken while calls were traced, so they include the \
    tracer's cost: for the untraced code's, leave out --samples, or record with --perf alone";

const FORMAT: u32 = 1;
const COLUMNS: &str = "function,object,event,samples,self,self_error,total,total_error";

#[derive(Serialize)]
pub struct Report {
    kind: &'static str,
    format: u32,
    file: String,
    events: Vec<Total>,
    pub warnings: Vec<String>,
    functions: Vec<Row>,
}

#[derive(Serialize)]
struct Total {
    event: String,
    samples: u64,
    total: u64,
    total_error: u64,
}

#[derive(Serialize)]
struct Row {
    function: String,
    object: String,
    event: String,
    samples: u64,
    #[serde(rename = "self")]
    own: u64,
    self_error: u64,
    total: u64,
    total_error: u64,
    /// The percentage of its event's total that `own` is.
    #[serde(skip)]
    share: f64,
}

/// Reads the perf.data at `path`, and gives its samples and the warnings about them.
pub fn read(path: &Path) -> Result<(Samples, Vec<String>)> {
    let warnings = warnings(&Profile::open(path)?)?;
    let samples = script::run(path, &SCRIPT_OPTIONS, Samples::read)?;
    ensure!(
        !samples.events.is_empty(),
        "it holds no samples: record for longer, or give perf a higher rate with -F"
    );
    Ok((samples, warnings))
}

fn warnings(profile: &Profile) -> Result<Vec<String>> {
    let (mut records, mut lost, mut throttled) = (profile.records()?, false, false);
    while let Some(record) = records.read()? {
        lost |= matches!(record.kind, kind::LOST | kind::LOST_SAMPLES);
        throttled |= record.kind == kind::THROTTLE;
    }
    let shortfall = profile.appendix()?.and_then(|it| it.shortfall());
    let lost =
        lost.then_some("samples were lost, so the counts are too low: give perf a larger -m");
    let throttled = throttled.then_some(
        "the kernel paused the sampling at times, so the counts are too low: give perf a lower -F",
    );
    let others = lost.into_iter().chain(throttled).map(String::from);
    Ok(shortfall.into_iter().chain(others).collect())
}

impl Report {
    pub fn new(path: &Path, events: &[Event], warnings: Vec<String>) -> Self {
        let total = |event: &Event| Total {
            event: printable(&event.name),
            samples: event.all.samples,
            total: event.all.count,
            total_error: event.all.error(),
        };
        Self {
            kind: "samples",
            format: FORMAT,
            file: printable(&path.to_string_lossy()),
            events: events.iter().map(total).collect(),
            warnings,
            functions: events.iter().flat_map(rows).collect(),
        }
    }

    pub fn captions(&self) -> Vec<String> {
        let line = |it: &Total| {
            let [samples, total, error] = [it.samples, it.total, it.total_error].map(grouped);
            let (file, event) = (&self.file, &it.event);
            format!("{file}: {samples} samples of {event}, which stand for {total} ± {error}.")
        };
        self.events.iter().map(line).collect()
    }

    pub fn tree(self, samples: Samples, chosen: usize) -> Tree {
        Tree {
            stacks: samples.stacks,
            totals: samples.events.iter().map(|it| it.all.count).collect(),
            counters: samples.events.into_iter().map(|it| it.name).collect(),
            chosen,
            captions: self.captions(),
            warnings: self.warnings,
            diffs: Vec::new(),
        }
    }

    pub fn csv(&self) -> String {
        let line = |row: &Row| {
            let values = json!(row);
            let cells = COLUMNS.split(',').map(|name| csv::cell(&values[name]));
            Vec::from_iter(cells).join(",") + "\n"
        };
        format!("{COLUMNS}\n") + &String::from_iter(self.functions.iter().map(line))
    }

    /// Lays out one table for each event.
    pub fn table(&self, limit: usize) -> String {
        let columns: &[Column<Row>] = &[
            ("samples", |row| grouped(row.samples)),
            ("share", |row| format!("{:.1}%", row.share)),
            ("self", |row| grouped(row.own)),
            ("±", |row| grouped(row.self_error)),
            ("total", |row| grouped(row.total)),
            ("±", |row| grouped(row.total_error)),
        ];
        let name = |row: &Row| {
            let object = row.object.rsplit('/').next().unwrap_or_default();
            format!("{}  ({object})", row.function)
        };
        let mut text = table::preamble(self.captions(), &self.warnings);
        for Total { event, .. } in &self.events {
            let rows = Vec::from_iter(self.functions.iter().filter(|row| row.event == *event));
            let heading = format!("function, by {event}");
            text += &table::lay_out(&rows, columns, (&heading, &name), limit);
        }
        text
    }
}

fn rows(event: &Event) -> Vec<Row> {
    let rows = event.functions.iter().map(|(frame, [own, total])| Row {
        function: printable(&frame.function),
        object: printable(&frame.object),
        event: printable(&event.name),
        samples: own.samples,
        own: own.count,
        self_error: own.error(),
        total: total.count,
        total_error: total.error(),
        share: 100.0 * own.count as f64 / event.all.count.max(1) as f64,
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| Reverse((row.own, row.total)));
    rows
}
