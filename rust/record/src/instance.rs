// SPDX-License-Identifier: GPL-2.0

//! The buffers that a recording uses, and their files in tracefs.

use super::journal::{self, Journal};
use crate::sysroot;
use anyhow::{anyhow, Context, Result};
use pmuclock_formats::tracedat::{ring::Page, Format};
use std::{
    fs::{self, File},
    io::{self, ErrorKind, IoSlice, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process,
};

pub const TRACEFS: &str = "/sys/kernel/tracing";

pub fn memory_page() -> usize {
    // SAFETY: It takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

/// The directory of each event of the buffer in `directory`.
pub fn events_in(directory: &Path) -> impl Iterator<Item = PathBuf> {
    entries(&directory.join("events")).flat_map(|system| entries(&system))
}

/// The entries of a list such as `set_graph_function`, without their modules or comments.
pub fn names(list: &str) -> impl Iterator<Item = &str> {
    let lines = list.lines().filter(|line| *line != "no pid");
    let words = lines.filter_map(|line| line.split([' ', '\t']).next());
    words.filter(|word| !word.starts_with('#'))
}

/// A private instance, or the top-level buffer.
pub struct Instance {
    /// The top-level buffer's is empty.
    pub name: String,
    pub path: PathBuf,
}

impl Instance {
    pub fn top() -> Self {
        Self {
            name: String::new(),
            path: sysroot::path(TRACEFS),
        }
    }

    /// Makes the instance `pmuclock-PID-ROLE`, which lasts as long as the journal.
    pub fn create(journal: &Journal, role: &str) -> Result<Self> {
        let name = format!("pmuclock-{}-{role}", process::id());
        let path = sysroot::path(TRACEFS).join("instances").join(&name);
        journal.will_remove(&path)?;
        fs::create_dir(&path).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::NotFound => format!("mount -t tracefs nodev {TRACEFS}"),
                ErrorKind::PermissionDenied => "run as root".into(),
                _ => "see `pmuclock status`".into(),
            };
            anyhow!("cannot create {}: {error} ({remedy})", path.display())
        })?;
        Ok(Self { name, path })
    }

    pub fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    /// Those of `files` that it has. A kernel without the function tracer lacks some.
    pub fn having(&self, files: [&'static str; 2]) -> impl Iterator<Item = &'static str> + '_ {
        files.into_iter().filter(|file| self.has(file))
    }

    pub fn bytes(&self, file: &str) -> Result<Vec<u8>> {
        let path = self.path.join(file);
        // Some files answer only the first read, which must therefore have room for all.
        let mut bytes = Vec::with_capacity(8 << 10);
        let read = File::open(&path).and_then(|mut file| file.read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(bytes)
    }

    pub fn read(&self, file: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(file)?).trim().into())
    }

    pub fn format(&self, system: &str, event: &str) -> Option<Format> {
        let text = self.read(&format!("events/{system}/{event}/format"));
        Format::parse(system, &text.ok()?)
    }

    /// Replaces what `file` holds.
    pub fn write(&self, file: &str, value: &str) -> Result<()> {
        let path = self.path.join(file);
        let written = journal::write(&path, value);
        written.with_context(|| format!("cannot write {value:?} to {}", path.display()))
    }

    /// Discards the buffer's events.
    pub fn empty(&self) -> Result<()> {
        let emptied = File::create(self.path.join("trace"));
        emptied.map(drop).context("cannot empty the buffer")
    }

    /// Adds to the list that `file` holds.
    pub fn append(&self, file: &str, value: &str) -> Result<()> {
        self.edit(file, value).map(drop)
    }

    /// Adds to a filter of functions. The kernel applies the change when the result is closed.
    pub fn edit(&self, file: &str, value: &str) -> Result<File> {
        let path = self.path.join(file);
        let context = || format!("cannot add {value:?} to {}", path.display());
        let mut file = File::options()
            .append(true)
            .open(&path)
            .with_context(context)?;
        let written = file.write_all(format!("{value}\n").as_bytes());
        written.map(|()| file).with_context(context)
    }

    pub fn mark(&self, markers: Vec<String>) -> Result<()> {
        let mut markers = markers.iter().map(|text| text.trim_end());
        markers.try_for_each(|text| self.append("trace_marker", text))
    }

    /// Replaces a filter of functions with a very long one, which the kernel applies when the result
    /// is closed. tracefs takes only one entry from a plain write, but one from each part of a
    /// vectored write, which saves most of the system calls.
    pub fn write_all(&self, file: &str, entries: &[usize]) -> Result<File> {
        let path = self.path.join(file);
        let lines = Vec::from_iter(entries.iter().map(|entry| format!("{entry}\n")));
        let mut parts = Vec::from_iter(lines.iter().map(|line| IoSlice::new(line.as_bytes())));
        let mut rest = &mut parts[..];
        let mut write = || {
            let mut file = File::options().write(true).truncate(true).open(&path)?;
            while !rest.is_empty() {
                match file.write_vectored(rest)? {
                    0 => return Err(io::Error::from(ErrorKind::WriteZero)),
                    written => IoSlice::advance_slices(&mut rest, written),
                }
            }
            Ok(file)
        };
        write().with_context(|| format!("cannot write a list to {}", path.display()))
    }

    /// Every CPU that the machine may ever have, in order.
    pub fn cpus(&self) -> Vec<u32> {
        let number = |path: PathBuf| {
            let name = path.file_name()?.to_str()?;
            name.strip_prefix("cpu")?.parse().ok()
        };
        let mut cpus = Vec::from_iter(entries(&self.path.join("per_cpu")).filter_map(number));
        cpus.sort_unstable();
        cpus
    }

    /// One field of the `stats` of each CPU.
    pub fn stats<'a>(&'a self, field: &'a str) -> impl Iterator<Item = String> + 'a {
        self.cpus().into_iter().filter_map(move |cpu| {
            let stats = self.read(&format!("per_cpu/cpu{cpu}/stats")).ok()?;
            let value =
                |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into());
            stats.lines().find_map(value)
        })
    }

    /// The size of each CPU's buffer, unless they differ.
    pub fn size_kb(&self) -> Option<usize> {
        // Until its first use, the file says "7 (expanded: 1408)".
        let text = self.read("buffer_size_kb").ok()?;
        text.trim_end_matches(')').rsplit(' ').next()?.parse().ok()
    }

    pub fn page_size(&self) -> usize {
        let kb = self.read("buffer_subbuf_size_kb").ok();
        let kb = kb.and_then(|kb| kb.parse::<usize>().ok());
        kb.map_or_else(memory_page, |kb| kb << 10)
    }

    /// Opens a pipe for each of [`Self::cpus`], so that a CPU which comes online later is read too.
    pub fn pipes(&self) -> Result<Vec<Pipe>> {
        let page_size = self.page_size();
        let open = |cpu| {
            let path = self.path.join(format!("per_cpu/cpu{cpu}/trace_pipe_raw"));
            let mut options = File::options();
            let file = options
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(&path);
            let file = file.with_context(|| format!("cannot open {}", path.display()))?;
            Ok(Pipe {
                cpu,
                page_size,
                file,
            })
        };
        self.cpus().into_iter().map(open).collect()
    }
}

/// The source of one CPU's pages. Reading it never blocks: to wake a waiting reader, the tracer would
/// raise interrupts in the middle of the calls that it measures.
pub struct Pipe {
    pub cpu: u32,
    pub page_size: usize,
    file: File,
}

impl Pipe {
    /// Fills `block` with whole pages as far as the CPU has any, and gives those.
    pub fn read<'a>(&self, block: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let mut filled = 0;
        for page in block.chunks_exact_mut(self.page_size) {
            match (&self.file).read(page) {
                Ok(0) => break,
                Ok(_) => filled += self.page_size,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // The CPU has never been online.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => break,
                Err(error) => return Err(error),
            }
            // A page that is less than half full is the one that the CPU is writing to. Reading on
            // would get a few events at a time, and spend a whole page on each few.
            if Page::live(page).is_ok_and(|page| page.unread() < self.page_size / 2) {
                break;
            }
        }
        Ok(&block[..filled])
    }
}
