// SPDX-License-Identifier: GPL-2.0

//! `pmuclock report`: cycles per kernel function.

mod columns;
mod counts;
mod csv;
mod diff;
mod flamegraph;
mod model;
mod table;
mod warnings;

use crate::progress::Progress;
use anyhow::{bail, ensure, Context, Result};
use diff::Diff;
use model::Report;
use pmuclock_analysis::{calls::Method, summary::Summary};
use pmuclock_formats::tracedat::TraceDat;
use pmuclock_record::{output::Output, say};
use serde::Serialize;
use std::{
    fs,
    io::{self, Write},
    iter,
    path::{Path, PathBuf},
    process::ExitCode,
};

#[derive(clap::Args)]
pub struct Args {
    /// A recording of function_graph on pmu_cycles
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    /// Print JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Print CSV
    #[arg(long, group = "form")]
    csv: bool,
    /// Write a flame graph to this file, which must not exist; - is stdout
    #[arg(long, value_name = "OUT.svg", group = "form", conflicts_with = "diff")]
    flamegraph: Option<PathBuf>,
    /// Show what has changed since this recording
    #[arg(long, value_name = "OLD")]
    diff: Option<PathBuf>,
    /// Show the cycles as they were recorded, with the tracer's
    #[arg(long)]
    gross: bool,
    /// List the functions by this column, such as total, calls, ipc or total_cache_misses
    #[arg(long, value_name = "COLUMN", conflicts_with = "flamegraph")]
    sort: Option<String>,
    /// The most functions in each part of the table; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 40, conflicts_with = "form")]
    limit: usize,
    /// The instance to read, where the file has several; the top one is ""
    #[arg(long, value_name = "NAME")]
    buffer: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let svg = match args.flamegraph.as_deref() {
        Some(path) if path != Path::new("-") => Some(Output::create(path)?.interruptible()),
        _ => None,
    };
    let trace = TraceDat::open(&args.file)?;
    let old = args.diff.as_deref().map(TraceDat::open).transpose()?;
    // A function that one recording folded into its callers must be folded in the other too, or
    // the two could not be compared.
    let notes = iter::once(&trace).chain(&old).flat_map(|it| &it.note);
    let method = Method {
        gross: args.gross,
        folded: notes.flat_map(|note| note.lists.folded.clone()).collect(),
    };
    let (mut report, summary) = args.read(&args.file, &trace, &method)?;
    let mut totals = report.total_line();
    let (mut text, warnings) = if args.flamegraph.is_some() {
        (flamegraph::draw(&report, &summary), report.warnings)
    } else if let Some((path, old)) = args.diff.as_ref().zip(old) {
        drop(summary);
        let mut diff = Diff::between(args.read(path, &old, &method)?.0, report);
        columns::sort_diff(&mut diff, args.sort.as_deref())?;
        totals = [diff.old.total_line(), totals, diff.verdict_line()].join(" ");
        (args.show(&diff, csv::diff, table::diff)?, diff.warnings)
    } else {
        columns::sort(&mut report, args.sort.as_deref())?;
        let text = args.show(&report, csv::report, table::report)?;
        (text, report.warnings)
    };
    if let Some(svg) = svg {
        let written = fs::write(svg.partial(), std::mem::take(&mut text));
        written.with_context(|| format!("cannot write {}", svg.partial().display()))?;
        svg.commit()?;
    }
    // What a form has no place for goes to stderr. Only the table shows its own warnings.
    if args.csv {
        say!("{totals}");
    }
    if args.json || args.csv || args.flamegraph.is_some() {
        for warning in warnings {
            say!("warning: {warning}");
        }
    }
    // The text ends with a newline, so stdout keeps none of it back in its buffer.
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the report")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    fn show<T: Serialize>(
        &self,
        what: &T,
        csv: fn(&T) -> String,
        table: fn(&T, usize) -> String,
    ) -> Result<String> {
        Ok(match self.limit {
            _ if self.json => columns::json(what)?,
            _ if self.csv => csv(what),
            0 => table(what, usize::MAX),
            limit => table(what, limit),
        })
    }

    fn read(&self, path: &Path, trace: &TraceDat, method: &Method) -> Result<(Report, Summary)> {
        let report = choose(trace, self.buffer.as_deref()).and_then(|buffer| {
            let summary = summarise(trace, buffer, method)?;
            Ok((Report::new(path, trace, buffer, method, &summary), summary))
        });
        report.with_context(|| format!("cannot report on {}", path.display()))
    }
}

fn choose(trace: &TraceDat, wanted: Option<&str>) -> Result<usize> {
    let all = trace.event_buffers();
    let name = |&buffer: &usize| trace.buffers[buffer].name.as_str();
    let mut chosen = all.clone();
    chosen.retain(|buffer| wanted.is_none_or(|wanted| name(buffer) == wanted));
    match chosen[..] {
        [buffer] => Ok(buffer),
        _ if all.is_empty() => bail!("it holds no events: did the traced functions run?"),
        _ => bail!(
            "its buffers are {:?}: name one with --buffer",
            Vec::from_iter(all.iter().map(name))
        ),
    }
}

fn summarise(trace: &TraceDat, buffer: usize, method: &Method) -> Result<Summary> {
    let clock = &trace.buffers[buffer].clock;
    ensure!(
        trace.buffers[buffer].is_pmu(),
        "its clock is {clock:?}, which does not count cycles or instructions: record on pmu_cycles"
    );
    let mut progress = Progress::new("reading");
    let summary = Summary::of(trace, buffer, method, |fraction| progress.show(fraction))?;
    if trace.clock_was_switched(buffer) && !summary.findings.switch_located {
        bail!(
            "{}, and the cycles cannot be told from the other stamps: {}",
            warnings::switch(trace, buffer),
            warnings::SWITCH_REMEDY
        );
    }
    ensure!(
        summary.findings.entries > 0 || summary.findings.unpaired == 0,
        "it has returns but no entries, as when tracing_thresh is set: \
         write 0 to that file in tracefs and record again, or use pmuclock record"
    );
    ensure!(
        !summary.functions.is_empty(),
        "it holds no function calls: record with --graph FUNCTION, and see that the function runs"
    );
    Ok(summary)
}

/// Replaces the characters that a terminal would act on, or that an XML parser would refuse.
fn printable(text: &str) -> String {
    let unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(unfit, "?")
}

/// Writes a count with commas between its thousands.
fn grouped(count: u64) -> String {
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_set_apart() {
        let counts = [0, 999, 1000, 123_456, 1_234_567].map(super::grouped);
        assert_eq!(counts, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
