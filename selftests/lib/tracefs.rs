// SPDX-License-Identifier: GPL-2.0

//! Trace instances.

use crate::{file, ring, undo};
use anyhow::{ensure, Context, Result};
use nix::libc;
use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    path::Path,
    process,
    sync::atomic::{AtomicUsize, Ordering},
};

pub const ROOT: &str = "/sys/kernel/tracing";
const PREFIX: &str = "pmuclock-selftest-";

/// A file of the top-level instance. An absolute path is returned as it is.
pub fn path(name: &str) -> String {
    Path::new(ROOT).join(name).display().to_string()
}

/// Eight bytes for a raw marker. The kernel takes no page fault on a marker's text, and a constant
/// may lie in a page that has not been touched yet.
pub fn blank() -> [u8; 8] {
    [0; 8]
}

/// Has the settings that trace-cmd leaves changed restored when the test ends.
pub fn undo_trace_cmd() -> Result<()> {
    undo::keep(&path("tracing_on"))?;
    undo::keep(&path("trace_clock"))
}

/// The instances that the module or the command has made.
pub fn product_instances() -> Vec<String> {
    let mut names = file::names(path("instances"));
    names.retain(|name| name.starts_with("pmuclock-") && !name.starts_with(PREFIX));
    names
}

/// A private instance, removed when this is dropped.
pub struct Instance(String);

impl Instance {
    pub fn new() -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let dir = format!("{ROOT}/instances/{PREFIX}{}-{number}", process::id());
        fs::create_dir(&dir).with_context(|| format!("making {dir}"))?;
        Ok(Self(dir))
    }

    pub fn on(clock: &str) -> Result<Self> {
        let instance = Self::new()?;
        instance.select(clock)?;
        Ok(instance)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        file::read(self.path(name))
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        file::write(self.path(name), text)
    }

    /// Does as `echo CLOCK > trace_clock`.
    pub fn select(&self, clock: &str) -> Result<()> {
        self.write("trace_clock", &format!("{clock}\n"))
    }

    /// Expects that `trace_clock` brackets `clock` and nothing else.
    pub fn expect_clock(&self, clock: &str) -> Result<()> {
        let menu = self.read("trace_clock")?;
        let right = file::chosen(&menu) == Some(clock) && menu.matches('[').count() == 1;
        ensure!(right, "expected [{clock}] in: {menu}");
        Ok(())
    }

    pub fn offers(&self, clock: &str) -> Result<bool> {
        Ok(self
            .read("trace_clock")?
            .split([' ', '[', ']'])
            .any(|name| name == clock))
    }

    /// `event` is `SYSTEM/NAME`.
    pub fn enable(&self, event: &str) -> Result<()> {
        self.write(&format!("events/{event}/enable"), "1")
    }

    pub fn mark(&self, text: &str) -> Result<()> {
        // Older kernels do not fault the text in, and a literal may never have been touched.
        self.write("trace_marker", &std::hint::black_box(String::from(text)))
    }

    /// Each write of eight bytes to this file makes a record for [`ring::Record::marker`].
    pub fn raw_marker(&self) -> Result<File> {
        file::open_to_write(self.path("trace_marker_raw"))
    }

    /// The stamp of the marker `text` in the file `name`, which must be printed as a count.
    pub fn printed_stamp(&self, name: &str, text: &str) -> Result<u64> {
        printed_stamp(&self.read(name)?, text)
    }

    /// Consumes a CPU's records, and gives only their stamps.
    pub fn stamps(&self, cpu: usize) -> Result<Vec<u64>> {
        Ok(self.records(cpu)?.iter().map(|it| it.stamp).collect())
    }

    /// Consumes a CPU's records, in the order of writing.
    pub fn records(&self, cpu: usize) -> Result<Vec<ring::Record>> {
        let path = self.path(&format!("per_cpu/cpu{cpu}/trace_pipe_raw"));
        let mut pipe = file::open_with(libc::O_NONBLOCK, path)?;
        // A new instance's buffer is made of single pages, and a read gives one at most.
        let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)?;
        let mut page = vec![0; size.context("no page size")? as usize];
        let mut records = Vec::new();
        loop {
            match pipe.read(&mut page) {
                Ok(0) => return Ok(records),
                Ok(size) => ring::parse(&page[..size], &mut records).context("a damaged page")?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(records),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // The sandbox tries again, and reports a failure.
        let _ = fs::remove_dir(&self.0);
    }
}

/// Finds `STAMP: SOURCE: TEXT` in a printed trace.
pub fn printed_stamp(trace: &str, text: &str) -> Result<u64> {
    let line = trace
        .lines()
        .find(|line| line.ends_with(&format!(" {text}")));
    let line = line.with_context(|| format!("{text:?} is not in the trace:\n{trace}"))?;
    let stamp = line
        .split_whitespace()
        .find_map(|word| word.strip_suffix(':'));
    stamp
        .and_then(|stamp| stamp.parse().ok())
        .with_context(|| format!("not a count: {line}"))
}

/// The layout of an event's records.
pub struct Format(String);

impl Format {
    pub fn of(event: &str) -> Result<Self> {
        file::read(format!("{ROOT}/events/{event}/format")).map(Self)
    }

    pub fn id(&self) -> Result<u16> {
        let id = self.0.lines().find_map(|line| line.strip_prefix("ID: "));
        Ok(id.context("a format with no ID")?.parse()?)
    }

    pub fn offset(&self, field: &str) -> Result<usize> {
        let rest = self.0.split_once(&format!(" {field};\toffset:"));
        let digits = rest.and_then(|(_, rest)| rest.split(';').next());
        Ok(digits
            .with_context(|| format!("no field {field}"))?
            .parse()?)
    }
}

/// Removes every instance that a test made.
pub fn remove_instances() -> Result<()> {
    for name in file::names(format!("{ROOT}/instances")) {
        if name.starts_with(PREFIX) {
            fs::remove_dir(format!("{ROOT}/instances/{name}")).context(name)?;
        }
    }
    Ok(())
}
