// SPDX-License-Identifier: GPL-2.0

//! The records of a perf.data, in the file's order and in constant memory.

use super::bytes::{c_string, put, u32_at, u64_at};
use super::{feature, inflate::Inflater};
use super::{Attr, Profile};
use anyhow::{bail, ensure, Context, Result};
use std::{ops::Range, os::unix::fs::FileExt};

/// The values of [`Record::kind`].
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    /// From here on, the records are perf's own and not the kernel's.
    pub const USER: u32 = 64;
    pub const HEADER_ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const STREAM_ID: u64 = 1 << 9;
const IDENTIFIER: u64 = 1 << 16;

const HEADER: usize = 8;
const SWITCH_OUT: u8 = 1 << 5;
const BUFFER: usize = 256 << 10;

/// The offsets of the fields that matter here. An event's `sample_type` says which it has.
#[derive(Clone, Copy, Default)]
struct Fields {
    ip: Option<usize>,
    tid: Option<usize>,
    time: Option<usize>,
    cpu: Option<usize>,
    id: Option<usize>,
    size: usize,
}

impl Fields {
    fn new(sample_type: u64, order: &[u64]) -> Self {
        let present = || order.iter().filter(|&bit| sample_type & bit != 0);
        let at = |wanted| Some(8 * present().position(|&bit| bit == wanted)?);
        Self {
            ip: at(IP),
            tid: at(TID),
            time: at(TIME),
            cpu: at(CPU),
            id: at(IDENTIFIER).or(at(ID)),
            size: 8 * present().count(),
        }
    }
}

/// One event's samples start with `sample`, and its other records end with `trailer`.
#[derive(Clone, Copy)]
struct Layout {
    sample: Fields,
    trailer: Fields,
}

impl Layout {
    fn new(attr: &Attr) -> Self {
        let in_trailer = attr.sample_type * u64::from(attr.sample_id_all());
        Self {
            sample: Fields::new(
                attr.sample_type,
                &[IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU],
            ),
            trailer: Fields::new(in_trailer, &[TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER]),
        }
    }

    /// A record's fields, and where they start.
    fn of(&self, kind: u32, size: usize) -> Result<(Fields, usize)> {
        let (fields, start) = match kind {
            kind::SAMPLE => (self.sample, HEADER),
            _ => (self.trailer, size.saturating_sub(self.trailer.size)),
        };
        ensure!(
            size >= HEADER + fields.size,
            "it is damaged: a record of type {kind} has only {size} bytes"
        );
        Ok((fields, start))
    }
}

pub struct Record<'a> {
    pub kind: u32,
    /// The whole record, including its header.
    pub bytes: &'a mut [u8],
    fields: Fields,
    fields_at: usize,
}

impl Record<'_> {
    /// Records that perf makes itself have none, such as those of mappings that are older than it.
    pub fn stamp(&self) -> Option<u64> {
        let stamp = u64_at(self.bytes, self.fields_at + self.fields.time?).ok()?;
        (stamp != 0 && stamp != u64::MAX).then_some(stamp)
    }

    pub fn cpu(&self) -> Option<u32> {
        u32_at(self.bytes, self.fields_at + self.fields.cpu?).ok()
    }

    pub fn ip(&self) -> Option<u64> {
        u64_at(self.bytes, self.fields_at + self.fields.ip?).ok()
    }

    /// The id of its event, unless the profile has only one.
    pub(super) fn id(&self) -> Option<u64> {
        u64_at(self.bytes, self.fields_at + self.fields.id?).ok()
    }

    /// The thread that was running.
    pub fn tid(&self) -> Option<u32> {
        u32_at(self.bytes, self.fields_at + self.fields.tid? + 4).ok()
    }

    /// For a context switch, whether [`Self::tid`] leaves its CPU.
    pub fn switches_out(&self) -> Option<bool> {
        let is_switch = matches!(self.kind, kind::SWITCH | kind::SWITCH_CPU_WIDE);
        is_switch.then(|| self.bytes[5] & SWITCH_OUT != 0)
    }

    /// Replaces the stamp, and the copy of it that some records have.
    pub fn set_stamp(&mut self, stamp: u64) -> Result<()> {
        let copy = match self.kind {
            kind::FORK | kind::EXIT => Some(HEADER + 16),
            kind::THROTTLE | kind::UNTHROTTLE => Some(HEADER),
            _ => None,
        };
        let own = self.fields.time.map(|at| self.fields_at + at);
        let mut places = own.into_iter().chain(copy);
        places.try_for_each(|at| put(self.bytes, at, stamp.to_le_bytes()))
    }

    fn name_field(&self) -> Option<Range<usize>> {
        let start = match self.kind {
            kind::MMAP => HEADER + 32,
            kind::MMAP2 => HEADER + 64,
            _ => return None,
        };
        (start <= self.fields_at).then_some(start..self.fields_at)
    }

    /// For a mapping, the file's name.
    pub fn mapped_file(&self) -> Option<&[u8]> {
        Some(c_string(&self.bytes[self.name_field()?]))
    }

    /// A copy of a mapping's record that names another file.
    pub fn with_mapped_file(&self, name: &[u8]) -> Result<Vec<u8>> {
        let field = self.name_field().context("the record is no mapping")?;
        let padding = &[0; 8][name.len() % 8..];
        let (head, tail) = (&self.bytes[..field.start], &self.bytes[field.end..]);
        let mut bytes = [head, name, padding, tail].concat();
        let size = u16::try_from(bytes.len()).context("a file's name is too long")?;
        put(&mut bytes, 6, size.to_le_bytes())?;
        Ok(bytes)
    }
}

/// Some records are followed by data that their size leaves out. This gives the size of that.
pub(super) fn payload(kind: u32, record: &[u8]) -> Result<u64> {
    match kind {
        kind::TRACING_DATA => u32_at(record, HEADER).map(u64::from),
        kind::AUXTRACE => u64_at(record, HEADER),
        _ => Ok(0),
    }
}

pub struct Records<'a> {
    profile: &'a Profile,
    /// Each event's layout, or a single one if they are all alike.
    layouts: Vec<Layout>,
    buffer: Vec<u8>,
    /// The part of `buffer` that has not been returned yet.
    unread: Range<usize>,
    /// The offset of the first byte of the file that has not been read into `buffer`.
    offset: u64,
    inflater: Option<Inflater>,
}

impl<'a> Records<'a> {
    pub(super) fn new(profile: &'a Profile) -> Result<Self> {
        let mut layouts = Vec::from_iter(profile.attrs.iter().map(Layout::new));
        let shape = |attr: &Attr| (attr.sample_type, attr.sample_id_all());
        let first = shape(&profile.attrs[0]);
        if profile.attrs.iter().all(|attr| shape(attr) == first) {
            layouts.truncate(1);
        }
        Ok(Self {
            profile,
            layouts,
            buffer: vec![0; BUFFER],
            unread: 0..0,
            offset: profile.data.start,
            inflater: None,
        })
    }

    /// The fraction of the records' bytes that has been returned.
    pub fn fraction(&self) -> f64 {
        self.position() as f64 / (self.profile.data.end - self.profile.data.start) as f64
    }

    fn position(&self) -> u64 {
        self.offset - self.profile.data.start - self.unread.len() as u64
    }

    pub fn read(&mut self) -> Result<Option<Record<'_>>> {
        let (place, inflated) = loop {
            if let Some(place) = self.inflater.as_mut().map_or(Ok(None), Inflater::next)? {
                break (place, true);
            }
            let Some(place) = self.next_in_file()? else {
                return Ok(None);
            };
            let record = &self.buffer[place.clone()];
            let packed = match u32_at(record, 0)? {
                kind::COMPRESSED => &record[HEADER..],
                kind::COMPRESSED2 => {
                    let size = u64_at(record, HEADER)? as usize;
                    let packed = record[HEADER + 8..].get(..size);
                    packed.context("its compressed records are damaged")?
                }
                _ => break (place, false),
            };
            let is_announced = self.profile.from_pipe || self.profile.has(feature::COMPRESSED);
            ensure!(
                is_announced,
                "its records are compressed, though its header does not say so"
            );
            self.inflater.get_or_insert_with(Inflater::new).feed(packed);
        };
        let bytes = match &mut self.inflater {
            Some(inflater) if inflated => &mut inflater.plain[place],
            _ => &mut self.buffer[place],
        };
        let (kind, size) = (u32_at(bytes, 0)?, bytes.len());
        let (fields, fields_at) = match kind {
            kind::USER.. => (Fields::default(), size),
            _ => layout(&self.layouts, self.profile, kind, bytes)?.of(kind, size)?,
        };
        Ok(Some(Record {
            kind,
            bytes,
            fields,
            fields_at,
        }))
    }

    /// Where in `buffer` the file's next record is.
    fn next_in_file(&mut self) -> Result<Option<Range<usize>>> {
        if self.unread.len() <= usize::from(u16::MAX) && self.offset < self.profile.data.end {
            self.refill()?;
        }
        if self.unread.is_empty() {
            return Ok(None);
        }
        let (start, rest) = (self.unread.start, &self.buffer[self.unread.clone()]);
        let (kind, size) = (u32_at(rest, 0)?, (u32_at(rest, 4)? >> 16) as usize);
        let at = self.profile.data.start + self.position();
        let next = (at + size as u64).saturating_add(payload(kind, rest)?);
        if size < HEADER || size > rest.len() || next > self.profile.data.end {
            bail!(
                "it is damaged: the record at byte {at} claims {} bytes",
                next - at
            );
        }
        match next <= self.offset {
            true => self.unread.start += (next - at) as usize,
            false => (self.unread, self.offset) = (0..0, next),
        }
        Ok(Some(start..start + size))
    }

    fn refill(&mut self) -> Result<()> {
        let kept = self.unread.len();
        self.buffer.copy_within(self.unread.clone(), 0);
        let more = (self.profile.data.end - self.offset).min((BUFFER - kept) as u64);
        let space = &mut self.buffer[kept..][..more as usize];
        self.profile.file.read_exact_at(space, self.offset)?;
        self.offset += more;
        self.unread = 0..kept + more as usize;
        Ok(())
    }
}

/// Finds the layout of a record by its event's id. All events keep that id at the same distance
/// from the start of a sample, or from the end of any other record. perf puts the id 0 in the
/// records that it makes itself, and lays them out as for the first event.
fn layout<'a>(
    layouts: &'a [Layout],
    profile: &Profile,
    kind: u32,
    record: &[u8],
) -> Result<&'a Layout> {
    let first = &layouts[0];
    if layouts.len() == 1 {
        return Ok(first);
    }
    let at = match (kind, first.trailer.id) {
        (kind::SAMPLE, _) => first.sample.id.map(|at| HEADER + at),
        (_, Some(at)) => record.len().checked_sub(first.trailer.size - at),
        (_, None) => return Ok(first),
    };
    let id = u64_at(record, at.context("its events cannot be told apart")?)?;
    match profile.ids.get(&id) {
        Some(&index) => Ok(&layouts[index]),
        None if id == 0 => Ok(first),
        None => bail!("it is damaged: a record belongs to the unknown event {id}"),
    }
}
