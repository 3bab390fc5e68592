// SPDX-License-Identifier: GPL-2.0

//! What `pmuclock record` adds to the end of a perf.data, where perf does not look.
//! Documentation/profiles.md specifies it.

use super::bytes::{put, u32_at, u64_at};
use super::{feature, Profile};
use crate::origin::Origin;
use crate::sync::{Record, Timebase, FIRST_WORDS};
use anyhow::{ensure, Result};
use std::{
    collections::BTreeMap,
    io::{self, Write},
    ops::Range,
    slice, vec,
};

const MAGIC: &[u8; 8] = b"pmuclock";
const VERSION: u32 = 2;
const HEAD: u64 = 40;
const ENDED_EARLY: &str = "ended_early: ";
const CONVERTED: &str = "converted_within_ns: ";
/// perf may leave stray bytes after its last section, so the appendix is sought this far past it.
const REACH: u64 = 1 << 20;
/// The size of a record, and the same in version 1, whose records have no instructions.
const RECORD: usize = 8 * (1 + Record::WORDS.len());
const RECORD_1: usize = 8 * (1 + FIRST_WORDS);
/// How many records make a full chunk.
const CHUNK: usize = 256;
/// A chunk that has this for its CPU marks the end of the appendix.
const END: u32 = u32::MAX;
/// The greatest `NR_CPUS`.
const CPUS: u32 = 8192;

/// Three clocks, read at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference {
    pub realtime: u64,
    pub mono: u64,
    pub mono_raw: u64,
}

/// The start of an appendix, which the chunks follow. If the recording ended before its subject
/// did, `ended_early` gives the reason.
pub fn head(origin: &Origin, reference: Reference, ended_early: Option<&str>) -> Vec<u8> {
    let why = ended_early.map(|why| format!("{ENDED_EARLY}{why}\n"));
    let text = origin.to_string() + &why.unwrap_or_default();
    let sizes = [VERSION, text.len() as u32].map(u32::to_le_bytes);
    let times = [reference.realtime, reference.mono, reference.mono_raw].map(u64::to_le_bytes);
    let (sizes, times) = (sizes.as_flattened(), times.as_flattened());
    [MAGIC, sizes, times, text.as_bytes()].concat()
}

/// Gathers each CPU's sync records into chunks, and writes those.
pub struct Writer<W> {
    out: W,
    pending: BTreeMap<u32, Vec<u8>>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        let pending = BTreeMap::new();
        Self { out, pending }
    }

    pub fn push(&mut self, cpu: u32, record: &Record) -> io::Result<()> {
        let pending = self.pending.entry(cpu).or_default();
        pending.extend(encode(record));
        if pending.len() == CHUNK * RECORD {
            write_chunk(&mut self.out, cpu, pending)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        for (&cpu, pending) in self.pending.iter_mut().filter(|entry| !entry.1.is_empty()) {
            write_chunk(&mut self.out, cpu, pending)?;
        }
        write_chunk(&mut self.out, END, &mut Vec::new())?;
        Ok(self.out)
    }
}

fn write_chunk(out: &mut impl Write, cpu: u32, records: &mut Vec<u8>) -> io::Result<()> {
    let head = [cpu, (records.len() / RECORD) as u32].map(u32::to_le_bytes);
    out.write_all(&[head.as_flattened(), records].concat())?;
    records.clear();
    Ok(())
}

fn encode(r: &Record) -> impl Iterator<Item = u8> {
    let first = u64::from(r.reason) | (u64::from(r.flags) << 16) | (u64::from(r.seq) << 32);
    let words = [first].into_iter().chain(r.words());
    words.flat_map(u64::to_le_bytes)
}

fn decode(bytes: &[u8]) -> Record {
    let mut words = (0..).map_while(|index| u64_at(bytes, 8 * index).ok());
    let first = words.next().unwrap_or(0);
    Record::new(
        first as u8,
        (first >> 16) as u16,
        (first >> 32) as u32,
        words,
    )
}

/// Some of one CPU's records, which stay in the file until they are needed.
struct Chunk {
    /// Where its records are in the file.
    extent: Range<u64>,
    record_size: usize,
    first: Record,
}

pub struct Appendix<'a> {
    pub origin: Origin,
    pub reference: Reference,
    ended_early: Option<String>,
    /// If `pmuclock convert` wrote the profile, how far its times may be from the truth.
    pub converted_within: Option<u64>,
    /// Where its head and its text are in the file.
    pub start: Range<u64>,
    profile: &'a Profile,
    /// By CPU.
    chunks: Vec<Vec<Chunk>>,
}

impl<'a> Appendix<'a> {
    pub(super) fn read(profile: &'a Profile) -> Result<Option<Self>> {
        let mut offset = profile.end();
        let tail = profile.read(offset..profile.len.min(offset + REACH))?;
        match tail.windows(MAGIC.len()).position(|bytes| bytes == MAGIC) {
            Some(skipped) => offset += skipped as u64,
            None if tail.is_empty() || !MAGIC.starts_with(&tail) => return Ok(None),
            None => {}
        }
        let head = profile.read(offset..offset + HEAD)?;
        let version = u32_at(&head, 8)?;
        let record_size = if version == 1 { RECORD_1 } else { RECORD };
        ensure!(
            (1..=VERSION).contains(&version),
            "its sync records have version {version}: use a later release of pmuclock"
        );
        let text = offset + HEAD..offset + HEAD + u64::from(u32_at(&head, 12)?);
        let start = offset..text.end;
        offset = text.end;
        let text = profile.read(text)?;
        let text = String::from_utf8_lossy(&text);
        let ended_early = text.lines().find_map(|line| line.strip_prefix(ENDED_EARLY));
        // Each conversion adds a line, and an error of its own.
        let bounds = text.lines().filter_map(|line| line.strip_prefix(CONVERTED));
        let bounds = bounds.filter_map(|bound| bound.parse().ok());
        let mut appendix = Self {
            converted_within: bounds.reduce(u64::saturating_add),
            start,
            origin: Origin::parse(&text)?,
            ended_early: ended_early.map(|why| why.replace(char::is_control, " ")),
            reference: Reference {
                realtime: u64_at(&head, 16)?,
                mono: u64_at(&head, 24)?,
                mono_raw: u64_at(&head, 32)?,
            },
            profile,
            chunks: Vec::new(),
        };
        loop {
            let head = profile.read(offset..offset + 8)?;
            let (cpu, count) = (u32_at(&head, 0)?, u32_at(&head, 4)?);
            if cpu == END {
                return Ok(Some(appendix));
            }
            ensure!(
                cpu < CPUS && (1..=CHUNK).contains(&(count as usize)),
                "its sync records are damaged, at byte {offset}"
            );
            offset += 8;
            let first = decode(&profile.read(offset..offset + record_size as u64)?);
            let cpus = appendix.chunks.len().max(cpu as usize + 1);
            appendix.chunks.resize_with(cpus, Vec::new);
            let extent = offset..offset + u64::from(count) * record_size as u64;
            offset = extent.end;
            appendix.chunks[cpu as usize].push(Chunk {
                extent,
                record_size,
                first,
            });
        }
    }

    /// Whether any release has converted the profile. Each replaces perf's own reading of the time
    /// of day with [`Self::reference`].
    pub fn was_converted(&self) -> Result<bool> {
        let features = &self.profile.features;
        let Some((_, section)) = features.iter().find(|it| it.0 == feature::CLOCK_DATA) else {
            return Ok(false);
        };
        Ok(u64_at(&self.profile.read(section.clone())?, 8)? == self.reference.realtime)
    }

    /// What replaces [`Self::start`] in a converted profile whose times are good to `bound`.
    pub fn start_after_conversion(&self, bound: u64) -> Result<Vec<u8>> {
        let mut bytes = self.profile.read(self.start.clone())?;
        writeln!(bytes, "{CONVERTED}{bound}")?;
        let length = u32::try_from(bytes.len() - HEAD as usize)?;
        put(&mut bytes, 12, length.to_le_bytes())?;
        Ok(bytes)
    }

    /// A warning for the user, if the profile lacks its end.
    pub fn shortfall(&self) -> Option<String> {
        let why = self.ended_early.as_ref()?;
        Some(format!("the recording of every CPU ended early, {why}"))
    }

    /// The CPUs that have records.
    pub fn cpus(&self) -> impl Iterator<Item = u32> + '_ {
        let cpus = (0..).zip(&self.chunks);
        cpus.filter_map(|(cpu, chunks)| (!chunks.is_empty()).then_some(cpu))
    }

    fn chunks(&self, cpu: u32) -> &[Chunk] {
        self.chunks.get(cpu as usize).map_or(&[], Vec::as_slice)
    }

    pub fn records(&self, cpu: u32) -> Records<'_> {
        self.records_in(self.chunks(cpu))
    }

    /// A CPU's records from shortly before `stamp`. They start at least a whole chunk before it,
    /// if the CPU has that many.
    pub fn records_near(&self, cpu: u32, clock: Timebase, stamp: u64) -> Records<'_> {
        let chunks = self.chunks(cpu);
        let below = chunks.partition_point(|chunk| clock.at(&chunk.first) < stamp);
        self.records_in(&chunks[below.saturating_sub(2)..])
    }

    fn records_in<'b>(&'b self, chunks: &'b [Chunk]) -> Records<'b> {
        Records {
            profile: self.profile,
            chunks,
            ready: Vec::new().into_iter(),
        }
    }

    /// The least and the greatest value of `clock` in any record.
    pub fn span(&self, clock: Timebase) -> (u64, u64) {
        let ends = self.chunks.iter().filter_map(|chunks| {
            let last = self.records_in(slice::from_ref(chunks.last()?)).last()?;
            Some((clock.at(&chunks[0].first), clock.at(&last.ok()?)))
        });
        let span = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        span.unwrap_or_default()
    }
}

/// One CPU's records, which are read from the file a chunk at a time.
pub struct Records<'a> {
    profile: &'a Profile,
    chunks: &'a [Chunk],
    ready: vec::IntoIter<Record>,
}

impl Records<'_> {
    /// Whether [`Appendix::records_near`] would reach `stamp` sooner than reading on.
    pub fn is_far_behind(&self, clock: Timebase, stamp: u64) -> bool {
        matches!(self.chunks.get(4), Some(chunk) if clock.at(&chunk.first) < stamp)
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.len() == 0 {
            let (chunk, rest) = self.chunks.split_first()?;
            self.chunks = rest;
            let bytes = match self.profile.read(chunk.extent.clone()) {
                Ok(bytes) => bytes,
                Err(error) => return Some(Err(error.context("cannot read the sync records"))),
            };
            self.ready =
                Vec::from_iter(bytes.chunks_exact(chunk.record_size).map(decode)).into_iter();
        }
        self.ready.next().map(Ok)
    }
}
