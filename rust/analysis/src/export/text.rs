// SPDX-License-Identifier: GPL-2.0

//! The timeline as text, one entry a line, in order of time.
//!
//! Entries come one recording after another. They are sorted in runs that fit in memory, and the
//! runs are kept in temporary files until they are merged.

use super::{Entry, Lane, Phase, Track};
use anyhow::{Context, Result};
use pmuclock_formats::perfetto::Arrow;
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fmt::Write as _,
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
    ops::Range,
};

/// How much text is sorted in memory.
const RUN: usize = 64 << 20;

pub struct Text<'a> {
    machines: &'a [String],
    /// How many calls are open on each task's track.
    depths: FxHashMap<Track, usize>,
    run_size: usize,
    text: String,
    lines: Vec<(u64, Range<usize>)>,
    runs: Vec<File>,
}

impl<'a> Text<'a> {
    pub fn new(machines: &'a [String]) -> Self {
        Self {
            machines,
            depths: FxHashMap::default(),
            run_size: RUN,
            text: String::new(),
            lines: Vec::new(),
            runs: Vec::new(),
        }
    }

    /// Sorts the lines that are in memory, and writes them. Those of equal time keep their order.
    fn write_run(&mut self, out: &mut impl Write) -> Result<()> {
        self.lines.sort_by_key(|line| line.0);
        for (_, line) in self.lines.drain(..) {
            out.write_all(self.text[line].as_bytes())?;
        }
        self.text.clear();
        Ok(out.flush()?)
    }

    fn spill(&mut self) -> Result<()> {
        let mut file = tempfile::tempfile().context("cannot make a temporary file: set TMPDIR")?;
        self.write_run(&mut BufWriter::new(&file))?;
        file.rewind()?;
        self.runs.push(file);
        Ok(())
    }

    pub fn finish(mut self, out: &mut impl Write) -> Result<()> {
        if self.runs.is_empty() {
            return self.write_run(out);
        }
        self.spill()?;
        let mut runs = Vec::from_iter(self.runs.into_iter().map(|run| BufReader::new(run).lines()));
        let count = runs.len();
        let mut next = |run: usize| {
            let head = |line: String| {
                let digits = line.split(' ').next().unwrap_or_default().replace('.', "");
                anyhow::Ok(Reverse((digits.parse::<u64>()?, run, line)))
            };
            runs[run].next().transpose()?.map(head).transpose()
        };
        let mut heads = BinaryHeap::new();
        for run in 0..count {
            heads.extend(next(run)?);
        }
        while let Some(Reverse((_, run, line))) = heads.pop() {
            writeln!(out, "{line}")?;
            heads.extend(next(run)?);
        }
        Ok(out.flush()?)
    }

    /// How many calls an entry is inside. A call's own entries are not inside it.
    fn depth(&mut self, entry: &Entry) -> usize {
        let Lane::Task(..) = entry.track.lane else {
            return 0;
        };
        let open = self.depths.entry(entry.track).or_default();
        let before = *open;
        match entry.phase {
            Phase::Begin => *open += 1,
            Phase::End => *open = before.saturating_sub(1),
            _ => {}
        }
        before.min(*open)
    }

    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let (kind, name) = match (entry.category, entry.phase) {
            (_, Phase::Counter(_)) => return Ok(()),
            // A vCPU's track repeats the exits that are in the guest's calls.
            _ if matches!(entry.track.lane, Lane::Vcpu(..)) => return Ok(()),
            ("exit", Phase::End) => ("entry", format!(" {}", word(entry.name))),
            ("wait", Phase::End) => ("waited", format!(" {}", word(entry.name))),
            ("sched", Phase::End) => ("switch-out", String::new()),
            ("sched", _) => ("switch-in", format!(" {}", word(entry.name))),
            ("marker", _) => ("marker", format!(" {:?}", entry.name)),
            ("loss", _) => ("loss", String::new()),
            (_, Phase::End) => ("return", format!(" {}", word(entry.name))),
            (category, _) => (category, format!(" {}", word(entry.name))),
        };
        let task = match entry.track.lane {
            Lane::Task(tid, _) => format!("{}-{tid}", word(entry.command)),
            _ => "-".into(),
        };
        let indent = 2 * self.depth(entry);
        let (start, machine) = (self.text.len(), word(&self.machines[entry.track.machine]));
        let (seconds, ns) = (entry.ns / 1_000_000_000, entry.ns % 1_000_000_000);
        let cpu = entry.cpu.map_or("---".into(), |cpu| format!("{cpu:03}"));
        write!(
            self.text,
            "{seconds}.{ns:09} {machine:<16} [{cpu}] {task:<22} {:indent$}{kind}{name}",
            ""
        )?;
        for (name, value) in entry.notes {
            write!(self.text, " {}={value}", word(name))?;
        }
        match entry.arrow {
            Some(Arrow::From(id)) => write!(self.text, " injects={id}")?,
            Some(Arrow::To(id)) => write!(self.text, " injected={id}")?,
            None => {}
        }
        self.text.push('\n');
        self.lines.push((entry.ns, start..self.text.len()));
        if self.text.len() >= self.run_size {
            self.spill()?;
        }
        Ok(())
    }
}

/// Replaces whatever would take a name out of its column or its line.
fn word(name: &str) -> String {
    name.replace(|c: char| c.is_whitespace() || c.is_control(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_merge_as_one_sort_would_and_text_stays_on_its_line() {
        let print = |run_size| {
            let machines = ["a\nb".to_owned()];
            let (mut text, mut out) = (Text::new(&machines), Vec::new());
            let mut random = fastrand::Rng::with_seed(1);
            text.run_size = run_size;
            for tid in 0..500 {
                let track = Track {
                    machine: 0,
                    source: (0, 0),
                    lane: Lane::Task(tid, None),
                };
                let mut entry = Entry::new(random.u64(..40) << 29, track, Some(0), Phase::Instant);
                (entry.command, entry.category, entry.name) = ("c\r\n", "marker", "d\n\x1b");
                text.add(&entry).unwrap();
            }
            text.finish(&mut out).unwrap();
            String::from_utf8(out).unwrap()
        };
        let whole = print(RUN);
        let times = whole
            .lines()
            .map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap());
        assert!(times.clone().is_sorted() && times.count() == 500 && !whole.contains('\x1b'));
        assert_eq!(print(3000), whole);
    }
}
