// SPDX-License-Identifier: GPL-2.0

//! `pmuclock report`: what each function cost, from a recording of calls or from a profile.

mod columns;
mod counts;
mod csv;
mod diff;
mod flamegraph;
mod folded;
mod guard;
mod guests;
mod model;
mod pprof;
mod profile;
mod slowest;
mod table;
mod tree;
mod warnings;

use crate::progress::Progress;
use anyhow::{bail, ensure, Context, Result};
use diff::Diff;
use model::Report;
use pmuclock_analysis::{calls::Method, guests::Guest, slowest::Query, summary::Summary};
use pmuclock_formats::{
    perf::Profile,
    tracedat::{attachments, TraceDat},
};
use pmuclock_record::{output::Output, say};
use serde::Serialize;
use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read, Write},
    iter,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
};
use tree::Tree;

#[derive(clap::Args)]
pub struct Args {
    /// A recording of function_graph on pmu_cycles or pmu_instructions, or a perf.data
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    /// Print JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Print CSV
    #[arg(long, group = "form")]
    csv: bool,
    /// Print folded stacks, which other flame graph tools read
    #[arg(long, group = "form")]
    folded: bool,
    /// Write a flame graph to this file, which must not exist; - is stdout
    #[arg(long, value_name = "OUT.svg", group = "form")]
    flamegraph: Option<PathBuf>,
    /// Write a profile for pprof to this file, which must not exist; - is stdout
    #[arg(
        long,
        value_name = "OUT.pb.gz",
        group = "form",
        conflicts_with = "diff"
    )]
    pprof: Option<PathBuf>,
    /// Show what has changed since this recording
    #[arg(long, value_name = "OLD")]
    diff: Option<PathBuf>,
    /// Exit with 3 if the total has grown by more than this, or with 4 if that cannot be told
    #[arg(long, value_name = "PERCENT", requires = "diff", value_parser = guard::parse_percent)]
    fail_above: Option<f64>,
    /// List this function's costliest calls, and show the worst beside a typical one
    #[arg(long, value_name = "FUNCTION",
          conflicts_with_all = ["csv", "folded", "flamegraph", "pprof", "diff", "samples", "sort"])]
    slowest: Option<String>,
    /// How many calls --slowest lists
    #[arg(long, value_name = "N", default_value = "10", requires = "slowest")]
    calls: NonZeroUsize,
    /// Report this counted event, and not the clock
    #[arg(long, value_name = "EVENT")]
    counter: Option<String>,
    /// Report the recording's perf samples, and not its calls
    #[arg(long, conflicts_with_all = ["diff", "buffer"])]
    samples: bool,
    /// For a recording with guests, report their exits: why, from where, and what served them
    #[arg(long, conflicts_with_all = ["diff", "slowest", "counter", "samples", "sort", "buffer"])]
    exits: bool,
    /// For a recording with guests, report only the Nth, counting from 1
    #[arg(long, value_name = "N", conflicts_with_all = ["samples", "buffer"])]
    guest: Option<usize>,
    /// Show the cycles as they were recorded, with the tracer's
    #[arg(long)]
    gross: bool,
    /// List the functions by this column, such as total, calls, ipc or total_cache_misses
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["flamegraph", "folded", "pprof", "samples"])]
    sort: Option<String>,
    /// The most functions in each part of the table; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 40, conflicts_with = "form")]
    limit: usize,
    /// The instance to read, where the file has several; the top one is ""
    #[arg(long, value_name = "NAME")]
    buffer: Option<String>,
}

/// What to write, and with `--fail-above` the exit status and its reason.
type Outcome = (Vec<u8>, Option<(guard::Status, String)>);

pub fn run(args: &Args) -> Result<ExitCode> {
    let output = match args.flamegraph.as_deref().or(args.pprof.as_deref()) {
        Some(path) if path != Path::new("-") => Some(Output::create(path)?.interruptible()),
        _ => None,
    };
    ensure!(
        output.is_some() || args.pprof.is_none() || !io::stdout().is_terminal(),
        "a profile for pprof is not text: send it to a file or a pipe"
    );
    let (bytes, verdict) = match args.samples || is_profile(&args.file) {
        true => (args.of_samples().with_context(|| failed(&args.file))?, None),
        false => match guests::open(&args.file, args.gross)? {
            Some(joint) => args.of_guests(joint)?,
            None if args.exits || args.guest.is_some() => {
                bail!(
                    "{}: it has no guests: record with --guest",
                    failed(&args.file)
                )
            }
            None => args.of_calls(Source::Machine(TraceDat::open(&args.file)?.into()))?,
        },
    };
    match output {
        Some(output) => {
            let written = fs::write(output.partial(), bytes);
            written.with_context(|| format!("cannot write {}", output.partial().display()))?;
            output.commit()?;
        }
        None => print(&bytes).context("cannot write the report")?,
    }
    Ok(verdict.map_or(ExitCode::SUCCESS, |(status, reason)| {
        say!("{reason}");
        ExitCode::from(status as u8)
    }))
}

/// Whose calls are reported.
enum Source {
    Machine(Box<TraceDat>),
    /// A guest that was recorded with its host, and the warnings about that recording.
    Guest(Box<(Guest, Vec<String>)>),
}

impl Source {
    fn trace(&self) -> &TraceDat {
        match self {
            Self::Machine(trace) => trace,
            Self::Guest(guest) => &guest.0.trace,
        }
    }

    fn read<'a>(
        &'a self,
        path: &'a Path,
        buffer: Option<&str>,
        method: &Method,
    ) -> Result<Recording<'a>> {
        let (method, warnings) = match self {
            Self::Machine(_) => (method.clone(), &[][..]),
            Self::Guest(guest) => (guest.0.vcpus.method(method), &guest.1[..]),
        };
        let recording = Recording::read(path, self.trace(), buffer, method)?;
        Ok(Recording {
            warnings,
            ..recording
        })
    }
}

impl Args {
    fn open_old(&self, path: &Path) -> Result<Source> {
        Ok(match guests::open(path, self.gross)? {
            Some(joint) => Source::Guest(
                guests::choose(joint, self.guest)
                    .with_context(|| failed(path))?
                    .into(),
            ),
            None => Source::Machine(TraceDat::open(path)?.into()),
        })
    }

    fn of_calls(&self, source: Source) -> Result<Outcome> {
        let old_source = self
            .diff
            .as_deref()
            .map(|path| self.open_old(path))
            .transpose()?;
        // A function that one recording folded into its callers must be folded in the other too,
        // or the two could not be compared.
        let traces = iter::once(&source).chain(&old_source).map(Source::trace);
        let notes = traces.flat_map(|it| &it.note);
        let method = Method {
            gross: self.gross,
            folded: notes.flat_map(|note| note.lists.folded.clone()).collect(),
            host: None,
        };
        let new = source.read(&self.file, self.buffer.as_deref(), &method)?;
        let mut counters = new.counters();
        let names = Vec::from_iter(counters.iter().map(|it| it.unit.as_str()));
        let chosen = self.chosen(&names).with_context(|| failed(&self.file))?;
        let mut report = new.report(counters[chosen]);
        if let Some(function) = &self.slowest {
            let (count, measure) = (self.calls.get(), chosen);
            let query = Query {
                function,
                count,
                measure,
            };
            let calls = slowest::find(
                (new.trace, new.buffer),
                &new.method,
                &query,
                &new.summary,
                report,
            );
            let calls = calls.with_context(|| failed(&self.file))?;
            self.remark("", &calls.warnings);
            return Ok((self.show(&calls, |_| String::new(), slowest::table)?, None));
        }

        let Some((path, old)) = self.diff.as_deref().zip(old_source.as_ref()) else {
            if self.draws_paths() {
                return Ok((self.draw(&Tree::of_calls(&counters, chosen, report)), None));
            }
            columns::sort(&mut report, self.sort.as_deref())?;
            self.remark(&report.total_line(), &report.warnings);
            return Ok((self.show(&report, csv::report, table::report)?, None));
        };
        let old = old.read(path, self.buffer.as_deref(), &method)?;
        let unit = &counters[chosen].unit;
        let twin = |new: &Summary| old.counters().into_iter().find(|it| it.unit == new.unit);
        counters.retain(|it| twin(it).is_some());
        let chosen = counters.iter().position(|it| it.unit == *unit);
        let chosen = chosen.with_context(|| {
            format!(
                "{} did not count {unit}: record both with the same --clock and --count, or name \
                 an event that both have with --counter",
                path.display()
            )
        })?;
        let twins = Vec::from_iter(counters.iter().filter_map(|it| twin(it)));
        let diff = |at: usize| Diff::between(old.report(twins[at]), new.report(counters[at]));
        let mut shown = diff(chosen);
        columns::sort_diff(&mut shown, self.sort.as_deref())?;
        let bytes = if self.draws_paths() {
            let mut tree = Tree::of_calls(&counters, chosen, report);
            tree.compare_with(&twins, (0..counters.len()).map(diff).collect());
            self.draw(&tree)
        } else {
            let totals = [&shown.old, &shown.new].map(Report::total_line).join(" ");
            self.remark(
                &format!("{totals} {}", shown.verdict_line()),
                &shown.warnings,
            );
            self.show(&shown, csv::diff, table::diff)?
        };
        Ok((bytes, self.fail_above.map(|it| guard::judge(&shown, it))))
    }

    fn of_samples(&self) -> Result<Vec<u8>> {
        ensure!(
            self.diff.is_none() && self.buffer.is_none() && self.sort.is_none(),
            "it is a perf.data, and --diff, --sort and --buffer are for recordings of calls: \
             use perf diff or perf report"
        );
        ensure!(
            self.slowest.is_none(),
            "it is a perf.data, and samples do not show single calls: record with --graph FUNCTION"
        );
        let (samples, warnings) = match is_profile(&self.file) {
            true => profile::read(&self.file)?,
            false => {
                let copy = attachments::extract(&self.file, attachments::Kind::Samples)?;
                let copy = copy.context("it holds no samples: record with --graph and --perf")?;
                let (samples, mut warnings) = profile::read(copy.path())?;
                warnings.push(profile::TRACED.into());
                (samples, warnings)
            }
        };
        let names = Vec::from_iter(samples.events.iter().map(|it| it.name.as_str()));
        let chosen = self.chosen(&names)?;
        let events = match self.counter {
            Some(_) if !self.draws_paths() => &samples.events[chosen..=chosen],
            _ => &samples.events,
        };
        let report = profile::Report::new(&self.file, events, warnings);
        if self.draws_paths() {
            return Ok(self.draw(&report.tree(samples, chosen)));
        }
        self.remark(&report.captions().join(" "), &report.warnings);
        self.show(&report, profile::Report::csv, profile::Report::table)
    }

    /// The index of the counter that `--counter` names, or else of the first.
    fn chosen(&self, names: &[&str]) -> Result<usize> {
        let Some(wanted) = &self.counter else {
            return Ok(0);
        };
        let is_wanted = |name: &&str| name.replace('-', "_") == wanted.replace('-', "_");
        let found = names.iter().position(is_wanted);
        found.with_context(|| {
            format!("it did not count {wanted:?}: give --counter one of {names:?}")
        })
    }

    fn draws_paths(&self) -> bool {
        self.flamegraph.is_some() || self.pprof.is_some() || self.folded
    }

    fn draw(&self, tree: &Tree) -> Vec<u8> {
        self.remark("", &tree.warnings);
        match () {
            () if self.pprof.is_some() => pprof::write(tree),
            () if self.folded => folded::write(tree).into(),
            () => flamegraph::draw(tree).into(),
        }
    }

    fn show<T: Serialize>(
        &self,
        what: &T,
        csv: fn(&T) -> String,
        table: fn(&T, usize) -> String,
    ) -> Result<Vec<u8>> {
        let text = match () {
            () if self.json => columns::json(what)?,
            () if self.csv => csv(what),
            () => table(what, self.rows()),
        };
        Ok(text.into())
    }

    /// The most rows of a table.
    fn rows(&self) -> usize {
        NonZeroUsize::new(self.limit).map_or(usize::MAX, NonZeroUsize::get)
    }

    /// What a form has no place for goes to stderr. Only the table shows its own warnings.
    fn remark(&self, totals: &str, warnings: &[String]) {
        if self.csv && !totals.is_empty() {
            say!("{totals}");
        }
        if self.json || self.csv || self.draws_paths() {
            for warning in warnings {
                say!("warning: {warning}");
            }
        }
    }
}

/// One buffer of a trace, with its calls summed.
struct Recording<'a> {
    path: &'a Path,
    trace: &'a TraceDat,
    buffer: usize,
    method: Method,
    summary: Summary,
    /// For a guest, what was amiss in the recording that it is a part of.
    warnings: &'a [String],
}

impl<'a> Recording<'a> {
    fn read(
        path: &'a Path,
        trace: &'a TraceDat,
        buffer: Option<&str>,
        method: Method,
    ) -> Result<Self> {
        let buffer = choose(trace, buffer).with_context(|| failed(path))?;
        Ok(Self {
            path,
            trace,
            buffer,
            summary: summarise(trace, buffer, &method).with_context(|| failed(path))?,
            method,
            warnings: &[],
        })
    }

    /// The calls as the clock measured them, and then as each event of `record --count` did.
    fn counters(&self) -> Vec<&Summary> {
        self.summary.measures().collect()
    }

    fn report(&self, counter: &Summary) -> Report {
        let mut report = Report::new(self.path, self.trace, self.buffer, &self.method, counter);
        report.warnings.extend_from_slice(self.warnings);
        report
    }
}

fn failed(path: &Path) -> String {
    format!("cannot report on {}", path.display())
}

/// Only a regular file is looked into, since reading from a pipe would use up its first bytes.
fn is_profile(path: &Path) -> bool {
    let mut start = [0; 8];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && Profile::is_one(&start)
}

/// It is no error if the reader stops early, as `head` does.
fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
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
        trace.buffers[buffer].is_pmu() || method.host.is_some(),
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
