// SPDX-License-Identifier: GPL-2.0

//! Reads trace-cmd's trace.dat, versions 6 and 7, as `trace-cmd.dat.v7(5)` describes them.
//!
//! A file has a *buffer* for each tracefs instance, and a buffer has a *stream* of ring-buffer
//! pages for each CPU. Only the tables are kept in memory; [`Events`] reads the streams in blocks.
//! Stamps are given as the kernel wrote them, without trace-cmd's offsets and scaling.

mod ahead;
pub mod attachments;
mod bytes;
mod compression;
mod cost;
pub mod counts;
mod cursor;
mod events;
mod format;
pub mod graph;
mod header;
pub mod joint;
pub mod kvm;
pub mod marks;
mod note;
mod printk;
pub mod ring;
mod symbols;
mod sync;
pub mod write;

pub use ahead::{Batch, Decoded};
pub use cost::{Measurement, Scheduler};
pub use events::{context_of, id_of, pid_of, Context, Event, Events, Item, Loss};
pub use format::{Field, Format, Numbers};
pub use header::chosen;
pub use note::{Costs, Lists, Note, FREEING};
pub use symbols::Symbols;
pub use sync::SyncLayout;

use crate::sync::{Record, Timebase};
use anyhow::{ensure, Context as _, Result};
use compression::Compression;
use cursor::{Cursor, Head};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, fs::File, ops::Range, path::Path};

/// The name that stands for a buffer's clock when the file does not name it, and nothing suggests
/// that it counts anything but nanoseconds.
pub const UNKNOWN_CLOCK: &str = "unknown";

pub const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// An untrusted file may expand to this many times its size, and by [`SMALL_FILE`] bytes more.
const MOST_RATIO: u64 = 256;
const SMALL_FILE: u64 = 256 << 20;
/// A reader may hold two chunks of each stream, which in such a file may take this much in all.
const MOST_AT_ONCE: u64 = 2 << 30;

pub struct TraceDat {
    file: File,
    compression: Compression,
    /// The size of the kernel's `long`.
    pub long: usize,
    formats: FxHashMap<u16, Format>,
    commands: FxHashMap<u32, String>,
    /// The kernel's constant strings that events point to, such as the formats of `trace_printk`.
    strings: FxHashMap<u64, String>,
    pub symbols: Symbols,
    /// Empty buffers are not listed.
    pub buffers: Vec<Buffer>,
    pub uname: Option<String>,
    /// Only a file from `pmuclock record` has a note.
    pub note: Option<Note>,
}

#[derive(Clone, Debug, Default)]
pub struct Buffer {
    /// Empty for the top instance.
    pub name: String,
    /// The clock that was asked for; see [`TraceDat::clock_was_switched`].
    pub clock: String,
    /// Whether it holds sync records, the note or counts, and is not one of the user's.
    pub is_sync: bool,
    /// How many events each CPU dropped because its buffer was full. They leave no [`Loss`].
    pub dropped: BTreeMap<u32, u64>,
    /// Whether its last statistics gave the time in seconds, which the kernel does only for a clock
    /// of nanoseconds.
    ended_in_seconds: bool,
    page_size: usize,
    compressed: bool,
    streams: Vec<Stream>,
}

#[derive(Clone, Debug)]
struct Stream {
    cpu: u32,
    extent: Range<u64>,
}

impl Buffer {
    /// The CPUs that wrote to it.
    pub fn cpus(&self) -> impl Iterator<Item = u32> + '_ {
        self.streams.iter().map(|stream| stream.cpu)
    }

    /// Whether `pmuclock record` made it, and gave its name this ending.
    fn has_role(&self, suffix: &str) -> bool {
        self.name.starts_with("pmuclock-") && self.name.ends_with(suffix)
    }

    /// What its stamps count. Any clock but a PMU's is taken to count nanoseconds.
    pub fn unit(&self) -> &'static str {
        Timebase::named(&self.clock).map_or("ns", Timebase::unit)
    }

    pub fn counts_nanoseconds(&self) -> bool {
        let clocks = "local global perf mono mono_raw boot tai kvm_host";
        self.clock == UNKNOWN_CLOCK || clocks.split(' ').any(|clock| clock == self.clock)
    }

    pub fn is_pmu(&self) -> bool {
        Timebase::named(&self.clock).is_some_and(Timebase::is_pmu)
    }
}

impl TraceDat {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Into::into);
        file.and_then(Self::read)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn read(file: File) -> Result<Self> {
        Self::with_note(header::read(file, u64::MAX)?)
    }

    /// Reads a file that a guest sent. It is refused if it expands much further than a real
    /// recording does, so that its size bounds the time and the memory that it takes.
    pub fn read_untrusted(file: File) -> Result<Self> {
        let size = file.metadata()?.len();
        let room = size.saturating_mul(MOST_RATIO).saturating_add(SMALL_FILE);
        let trace = header::read(file, room)?;
        let (mut total, mut at_once) = (0u64, 0);
        for buffer in trace.buffers.iter().filter(|buffer| buffer.compressed) {
            for stream in &buffer.streams {
                let (sum, largest) = Cursor::new(&trace, buffer, stream)?.expansion()?;
                (total, at_once) = (total.saturating_add(sum), at_once + 2 * largest);
            }
        }
        ensure!(total <= room && at_once <= MOST_AT_ONCE, header::EXPANDS);
        Self::with_note(trace)
    }

    fn with_note(mut trace: Self) -> Result<Self> {
        for index in 0..trace.buffers.len() {
            if trace.buffers[index].has_role("-sync") {
                trace.buffers[index].is_sync = true;
                trace.note = Note::find(&trace, index)?;
            } else {
                let has_counts = trace.buffers[index].has_role(counts::SUFFIX);
                trace.buffers[index].is_sync = has_counts || trace.holds_only_sync(index)?;
            }
        }
        if let Some(note) = &trace.note {
            for buffer in &mut trace.buffers {
                buffer.clock.clone_from(&note.clock);
            }
        }
        Ok(trace)
    }

    fn holds_only_sync(&self, buffer: usize) -> Result<bool> {
        let Some(sync) = self.format_named("pmuclock", "sync") else {
            return Ok(false);
        };
        let mut events = self.events_of(&[buffer])?;
        while let Some(item) = events.next()? {
            if matches!(item, Item::Event(event) if event.id() != sync.id) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The indices of the buffers that hold the user's events.
    pub fn event_buffers(&self) -> Vec<usize> {
        Vec::from_iter((0..self.buffers.len()).filter(|&index| !self.buffers[index].is_sync))
    }

    /// Every event of these buffers, in order of stamp.
    pub fn events_of(&self, buffers: &[usize]) -> Result<Events<'_>> {
        Events::new(self, buffers, None)
    }

    pub fn events_on(&self, buffer: usize, cpu: u32) -> Result<Events<'_>> {
        Events::new(self, &[buffer], Some(cpu))
    }

    /// One CPU's sync records, in order. If the file has no separate buffer for sync records, they
    /// are looked for among the events of `buffer`.
    pub fn sync_records(&self, buffer: usize, cpu: u32) -> Result<SyncRecords<'_>> {
        let has_records = |it: &Buffer| it.is_sync && !it.has_role(counts::SUFFIX);
        let own = self.buffers.iter().position(has_records);
        let Some(format) = self.format_named("pmuclock", "sync") else {
            return Ok(SyncRecords(None));
        };
        let events = self.events_on(own.unwrap_or(buffer), cpu)?;
        Ok(SyncRecords(Some((SyncLayout::of(format)?, events))))
    }

    /// Whether something selected another clock while `buffer` was being recorded.
    pub fn clock_was_switched(&self, buffer: usize) -> bool {
        let buffer = &self.buffers[buffer];
        let noted = self.note.as_ref().is_some_and(|n| n.switched_to.is_some());
        noted || (buffer.is_pmu() && buffer.ended_in_seconds)
    }

    pub fn format(&self, id: u16) -> Option<&Format> {
        self.formats.get(&id)
    }

    pub fn format_named(&self, system: &str, name: &str) -> Option<&Format> {
        let mut formats = self.formats.values();
        formats.find(|format| format.system == system && format.name == name)
    }

    /// The tasks that did the recording. In a file from stock trace-cmd, only their name shows that.
    pub fn recorder(&self) -> Vec<u32> {
        let noted = self.note.iter().flat_map(|note| &note.lists.recorder);
        let named = self.commands.iter().filter(|task| task.1 == "trace-cmd");
        match noted.clone().next() {
            Some(_) => noted.copied().collect(),
            None => named.map(|task| *task.0).collect(),
        }
    }

    /// Whether [`Self::shortfalls`] tells of calls or events that are missing.
    pub fn lacks_events(&self, buffer: usize) -> bool {
        let is_cut = |note: &Note| !note.complete || note.ended_early.is_some();
        self.note.as_ref().is_some_and(is_cut) || !self.buffers[buffer].dropped.is_empty()
    }

    /// What the recording lacks, other than the events that [`Loss`]es tell of.
    pub fn shortfalls(&self, buffer: usize) -> Vec<String> {
        let mut list = Vec::new();
        if let Some(note) = &self.note {
            if !note.complete {
                list.push("the recorder was killed, so the last events may be missing".into());
            }
            let early = note.ended_early.iter();
            list.extend(early.map(|why| format!("the recording of every CPU ended early, {why}")));
            let lacks = note.lists.lacks.iter();
            list.extend(lacks.map(|what| format!("the recording lacks {what}")));
            list.extend(note.lists.user.warning());
        }
        list.extend(self.buffers[buffer].dropped.iter().map(|(cpu, count)| {
            format!(
                "CPU {cpu} dropped {count} events, from when its buffer was full: \
                 record with a larger buffer, and without nooverwrite"
            )
        }));
        list
    }

    pub fn string_at(&self, address: u64) -> Option<&str> {
        self.strings.get(&address).map(String::as_str)
    }

    /// The name that the kernel last saved for a task.
    pub fn command(&self, pid: u32) -> Option<&str> {
        self.commands.get(&pid).map(String::as_str)
    }
}

pub struct SyncRecords<'a>(Option<(SyncLayout, Events<'a>)>);

impl SyncRecords<'_> {
    #[allow(clippy::should_implement_trait)]
    pub fn next(&mut self) -> Result<Option<Record>> {
        let Some((layout, events)) = &mut self.0 else {
            return Ok(None);
        };
        while let Some(item) = events.next()? {
            if let Item::Event(event) = item {
                if let Some(record) = layout.decode(event.data)? {
                    return Ok(Some(record));
                }
            }
        }
        Ok(None)
    }
}
