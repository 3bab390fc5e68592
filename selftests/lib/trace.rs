// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record` without `--perf`, and `pmuclock report`.

use crate::{need::Need, process, profile::run, tracefs};
use anyhow::{bail, ensure, Context, Result};
use nix::{
    sys::signal::{kill, Signal},
    unistd::Pid,
};
use pmuclock_formats::tracedat::{Item, TraceDat};
use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read},
    process::{Child, ChildStderr, Command, ExitStatus, Stdio},
};

pub const NEEDS: &[Need] = &[
    Need::Pmu,
    Need::Program("pmuclock"),
    Need::Program("trace-cmd"),
    Need::Tracing("set_graph_function"),
];

/// A `pmuclock record` that runs until it is told to stop.
pub struct Recorder(Child, BufReader<ChildStderr>);

impl Recorder {
    /// Returns once the calling process is being traced.
    pub fn of_self(options: &str) -> Result<Self> {
        let line = format!("pmuclock record --pid {}", std::process::id());
        Self::start(process::command(&line).args(options.split_whitespace()))
    }

    /// Runs a `pmuclock record` that has no workload, and returns once that is recording.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let mut stderr = BufReader::new(child.stderr.take().context("no pipe")?);
        let mut said = String::new();
        while !said.contains("recording;") {
            if stderr.read_line(&mut said)? == 0 {
                bail!("pmuclock record ended with {}: {said}", child.wait()?);
            }
        }
        Ok(Self(child, stderr))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// The process that tidies up after it.
    pub fn helper(&self) -> Result<Pid> {
        let children = crate::file::read(format!("/proc/{0}/task/{0}/children", self.0.id()))?;
        Ok(Pid::from_raw(children.trim().parse()?))
    }

    /// A file of the instance that holds its events, or of the top-level buffer if it has that.
    pub fn path(&self, name: &str) -> String {
        let instance = tracefs::path(&format!("instances/pmuclock-{}-events", self.0.id()));
        match crate::file::exists(&instance) {
            true => format!("{instance}/{name}"),
            false => tracefs::path(name),
        }
    }

    /// Gives what else it said.
    pub fn end(self, signal: Signal) -> Result<String> {
        kill(self.pid(), signal)?;
        let (status, said) = self.wait()?;
        let right = status.success() || signal == Signal::SIGKILL;
        ensure!(right, "pmuclock record ended with {status}: {said}");
        Ok(said)
    }

    /// Lets it end by itself.
    pub fn wait(mut self) -> Result<(ExitStatus, String)> {
        let mut said = String::new();
        self.1.read_to_string(&mut said)?;
        Ok((self.0.wait()?, said))
    }

    pub fn stop(self) -> Result<String> {
        self.end(Signal::SIGINT)
    }
}

/// What `pmuclock report --csv` prints.
pub struct Report {
    csv: String,
    pub warnings: String,
}

impl Report {
    pub fn of(file: &str) -> Result<Self> {
        let mut report = process::command("pmuclock report --csv");
        let (status, csv, warnings) = process::capture(report.arg(file))?;
        ensure!(status.success(), "pmuclock report: {warnings}");
        let (totals, warnings) = warnings.split_once('\n').unwrap_or_default();
        ensure!(totals.contains("Total"), "no total in: {totals}");
        let warnings = warnings.into();
        Ok(Self { csv, warnings })
    }

    /// Expects no warnings, and exactly `calls` calls of `function`, whose figures it returns.
    pub fn expect_calls(&self, function: &str, calls: u64) -> Result<HashMap<&str, u64>> {
        let (row, said) = (self.row(function)?, &self.warnings);
        ensure!(row["calls"] == calls && said.is_empty(), "{row:?} {said}");
        Ok(row)
    }

    /// Expects a single warning, which contains `phrase`.
    pub fn expect_only_warning(&self, phrase: &str) -> Result<()> {
        let said = &self.warnings;
        ensure!(said.lines().count() == 1 && said.contains(phrase), "{said}");
        Ok(())
    }

    /// The figures of a function in task context, by column.
    pub fn row(&self, function: &str) -> Result<HashMap<&str, u64>> {
        let mut lines = self.csv.lines();
        let header = lines.next().context("no header")?.split(',');
        let start = format!("{function},");
        let row = lines.find(|line| line.starts_with(&start) && line.contains(",task,"));
        let cells = row
            .with_context(|| format!("{function} is not in the report"))?
            .split(',');
        let figures = header
            .zip(cells)
            .filter_map(|(k, v)| Some((k, v.parse().ok()?)));
        Ok(figures.collect())
    }
}

/// What `pmuclock report --json` prints.
pub fn json(arguments: &str) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&run(&format!(
        "pmuclock report --json {arguments}"
    ))?)?)
}

/// Records this process while it does `work`, to a new file `name`.
pub fn record(name: &str, options: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let _ = std::fs::remove_file(name);
    let recorder = Recorder::of_self(&format!("-o {name} {options}"))?;
    let result = work();
    let said = recorder.stop()?;
    ensure!(!said.contains("warning"), "{said}");
    result
}

/// Expects trace-cmd to find the same CPUs and stamps in a file as pmuclock does.
pub fn expect_same_reading(file: &str) -> Result<()> {
    let trace = TraceDat::open(file.as_ref())?;
    let mut events = trace.events_of(&Vec::from_iter(0..trace.buffers.len()))?;
    let mut ours = Vec::new();
    while let Some(item) = events.next()? {
        if let Item::Event(event) = item {
            ours.push((event.cpu, event.stamp));
        }
    }
    let event = |line: &str| {
        let (cpu, rest) = line.split_once(" [")?.1.split_once(']')?;
        let stamp = rest.split(':').next()?.rsplit(' ').next()?;
        Some((cpu.parse().ok()?, stamp.parse().ok()?))
    };
    let text = run(&format!("trace-cmd report -N -R -i {file}"))?;
    let mut theirs = Vec::from_iter(text.lines().filter_map(event));
    ours.sort_unstable();
    theirs.sort_unstable();
    let counts = (ours.len(), theirs.len());
    ensure!(
        counts.0 > 0 && ours == theirs,
        "trace-cmd reads {file} otherwise: {counts:?} events"
    );
    Ok(())
}

/// The kernel function that [`work`] calls once.
pub const WORK: &str = "get_random_bytes_user";

/// Has the kernel fill `buffer`, at a fixed number of instructions for each 64 bytes.
pub fn work(buffer: &mut [u8]) -> Result<()> {
    let (address, size) = (buffer.as_mut_ptr(), buffer.len());
    // SAFETY: the kernel writes at most `size` bytes there. The C library would use the vDSO.
    let filled = unsafe { nix::libc::syscall(nix::libc::SYS_getrandom, address, size, 0) };
    ensure!(filled as usize == size, "getrandom gave {filled}");
    Ok(())
}

/// What the test's working directory holds, besides the sandbox's own journal.
pub fn files() -> Vec<String> {
    let mut names = crate::file::names(".");
    names.retain(|name| name != "undo");
    names
}
