// SPDX-License-Identifier: GPL-2.0

//! perf.data, as Linux's tools/perf/Documentation/perf.data-file-format.txt describes it.
//!
//! A file is a header, the events' attributes, the records, a table of feature sections, and those
//! sections. `pmuclock record` adds an [`appendix`] after them.

pub mod appendix;
pub mod bytes;
mod inflate;
pub mod records;

use crate::sync::Timebase;
use anyhow::{bail, ensure, Context, Result};
use appendix::Appendix;
use bytes::{c_string, put, u32_at, u64_at};
use records::{kind, Record, Records};
use std::{collections::HashMap, fs::File, ops::Range, os::unix::fs::FileExt, path::Path};

const HEADER_SIZE: u64 = 104;
/// The output of `perf record -o -` has a header of this size. It has no sections, and keeps what
/// they would hold in records.
const PIPE_HEADER_SIZE: u64 = 16;
const FEATURES_AT: usize = 72;
/// Where the header keeps the size of the records.
pub const DATA_SIZE_AT: usize = 48;
/// Nothing that is read into memory whole may be larger.
const SECTION_LIMIT: u64 = 64 << 20;

/// The bits of the header's feature map.
pub mod feature {
    pub const EVENT_DESC: u8 = 12;
    pub const AUXTRACE: u8 = 18;
    pub const SAMPLE_TIME: u8 = 21;
    pub const DIR_FORMAT: u8 = 24;
    pub const COMPRESSED: u8 = 27;
    pub const CLOCK_DATA: u8 = 29;
}

/// The parts of a `perf_event_attr` that matter here.
#[derive(Clone, Copy, Debug)]
pub struct Attr {
    /// The event's `type`, and its `config`, `config1` and `config2`.
    pub kind: u32,
    pub config: [u64; 3],
    pub sample_type: u64,
    flags: u64,
    clockid: i32,
}

impl Attr {
    const FLAGS_AT: usize = 40;
    const CLOCKID_AT: usize = 92;

    fn parse(bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            kind: u32_at(bytes, 0)?,
            config: [8, 56, 64].map(|at| u64_at(bytes, at).unwrap_or(0)),
            sample_type: u64_at(bytes, 24)?,
            flags: u64_at(bytes, Self::FLAGS_AT)?,
            clockid: u32_at(bytes, Self::CLOCKID_AT).unwrap_or(0) as i32,
        })
    }

    pub fn set_clockid(bytes: &mut [u8], clockid: i32) -> Result<()> {
        put(bytes, Self::CLOCKID_AT, clockid.to_le_bytes())
    }

    fn sample_id_all(&self) -> bool {
        self.flags & (1 << 18) != 0
    }

    fn clockid(&self) -> Option<i32> {
        (self.flags & (1 << 25) != 0).then_some(self.clockid)
    }

    pub fn records_switches(&self) -> bool {
        self.flags & (1 << 26) != 0
    }
}

/// The clock that a perf.data means by `id`. One of ours is known by the last decimal digit of the
/// descriptor on which perf had its device open, as Documentation/perf.md explains.
fn clock_of(id: i32) -> Option<Timebase> {
    match (id, id & 7, !(id >> 3) % 10) {
        (1, ..) => Some(Timebase::Mono),
        (4, ..) => Some(Timebase::MonoRaw),
        (..=-1, 3, descriptor) => Timebase::all()
            .find(|clock| matches!(clock, Timebase::Module(own) if own.descriptor() == descriptor)),
        _ => None,
    }
}

/// An open perf.data, whose sections all lie inside it.
pub struct Profile {
    pub file: File,
    pub len: u64,
    pub attrs: Vec<Attr>,
    /// Where each of `attrs` is.
    pub attr_offsets: Vec<u64>,
    /// The index in `attrs` of each event id.
    ids: HashMap<u64, usize>,
    from_pipe: bool,
    pub data: Range<u64>,
    pub features: Vec<(u8, Range<u64>)>,
}

impl Profile {
    pub fn is_one(start: &[u8]) -> bool {
        start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
    }

    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        ensure!(
            !metadata.is_dir(),
            "it is a directory, as `perf record --threads` and `--kcore` make: record without those"
        );
        ensure!(
            metadata.is_file(),
            "it is a pipe or a device, which cannot be read twice: record to a file"
        );
        Self::new(File::open(path)?)
    }

    fn unread(file: File) -> Result<Self> {
        Ok(Self {
            len: file.metadata()?.len(),
            file,
            attrs: Vec::new(),
            attr_offsets: Vec::new(),
            ids: HashMap::new(),
            from_pipe: false,
            data: 0..0,
            features: Vec::new(),
        })
    }

    pub fn new(file: File) -> Result<Self> {
        let mut profile = Self::unread(file)?;
        let header = profile.read(0..profile.len.min(HEADER_SIZE))?;
        check_magic(&header)?;
        if u64_at(&header, 8).ok() == Some(PIPE_HEADER_SIZE) {
            profile.read_pipe().context("as a profile from a pipe")?;
            return Ok(profile);
        }
        ensure!(
            header.len() as u64 == HEADER_SIZE,
            "it is truncated, inside its header"
        );
        profile.data = profile.section(&header, 40)?;
        ensure!(
            !profile.data.is_empty(),
            "it has no records: perf was killed, or is still writing it"
        );
        profile.read_attrs(&header)?;
        let present =
            |&bit: &u8| header[FEATURES_AT + usize::from(bit / 8)] & (1 << (bit % 8)) != 0;
        let bits = Vec::from_iter((0..=u8::MAX).filter(present));
        let table = profile.read(profile.data.end..profile.data.end + 16 * bits.len() as u64)?;
        for (index, bit) in bits.into_iter().enumerate() {
            let section = profile.section(&table, 16 * index)?;
            profile.features.push((bit, section));
        }
        Ok(profile)
    }

    /// Reads the records that come before the first sample.
    fn read_pipe(&mut self) -> Result<()> {
        (self.from_pipe, self.data) = (true, PIPE_HEADER_SIZE..self.len);
        let mut at = self.data.start;
        while at < self.len {
            let (kind, size) = self.extent_at(at)?;
            match kind {
                kind::HEADER_ATTR => {
                    let bytes = self.read(at + 8..at + size)?;
                    let parts = bytes.split_at_checked(u32_at(&bytes, 4)? as usize);
                    let (attr, ids) = parts.context("an event's attributes are damaged")?;
                    self.add_event(attr, ids)?;
                }
                kind::HEADER_FEATURE => {
                    let bit = u64_at(&self.read(at + 8..at + size)?, 0)?;
                    self.features.push((bit as u8, at + 16..at + size));
                }
                kind::SAMPLE | kind::COMPRESSED | kind::COMPRESSED2 => break,
                _ => {}
            }
            at = at.saturating_add(size);
        }
        ensure!(!self.attrs.is_empty(), "it is damaged: it has no events");
        Ok(())
    }

    /// The kind of the record at `at`, and the distance from there to the next record.
    fn extent_at(&self, at: u64) -> Result<(u32, u64)> {
        let start = self.read(at..self.len.min(at + 16))?;
        let (kind, size) = (u32_at(&start, 0)?, u64::from(u32_at(&start, 4)? >> 16));
        ensure!(
            size >= 8,
            "it is damaged: the record at byte {at} claims {size} bytes"
        );
        Ok((kind, size.saturating_add(records::payload(kind, &start)?)))
    }

    /// Makes a profile of a file that perf could not finish. It keeps the whole records, and has
    /// none of the sections that would have followed them.
    pub fn mend(file: File) -> Result<Self> {
        let profile = Self::unread(file)?;
        let mut header = profile.read(0..HEADER_SIZE)?;
        check_magic(&header)?;
        let (start, size) = (u64_at(&header, 40)?, u64_at(&header, DATA_SIZE_AT)?);
        let limit = match size {
            0 => profile.len,
            _ => profile.len.min(start.saturating_add(size)),
        };
        let mut end = start;
        while let Some((_, size)) = profile.extent_at(end).ok().filter(|r| end + r.1 <= limit) {
            end += size;
        }
        put(&mut header, DATA_SIZE_AT, (end - start).to_le_bytes())?;
        header[FEATURES_AT..].fill(0);
        profile.file.set_len(end)?;
        profile.file.write_all_at(&header, 0)?;
        Self::new(profile.file)
    }

    fn read_attrs(&mut self, header: &[u8]) -> Result<()> {
        let (size, section) = (u64_at(header, 16)?, self.section(header, 24)?);
        ensure!(
            (80..=4096).contains(&size),
            "its header is damaged: an attribute has {size} bytes"
        );
        let bytes = self.read(section.clone())?;
        let mut id_bytes = 0;
        for (index, entry) in bytes.chunks_exact(size as usize).enumerate() {
            let attr = &entry[..entry.len() - 16];
            self.attr_offsets.push(section.start + index as u64 * size);
            let ids = self.read(self.section(entry, attr.len())?)?;
            id_bytes += ids.len() as u64;
            ensure!(id_bytes <= SECTION_LIMIT, "its event ids are damaged");
            self.add_event(attr, &ids)?;
        }
        ensure!(!self.attrs.is_empty(), "its header is damaged: no events");
        Ok(())
    }

    fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<()> {
        for id in ids.chunks_exact(8) {
            self.ids.insert(u64_at(id, 0)?, self.attrs.len());
        }
        self.attrs.push(Attr::parse(attr)?);
        Ok(())
    }

    /// The part of the file that the `perf_file_section` at `at` points to.
    fn section(&self, bytes: &[u8], at: usize) -> Result<Range<u64>> {
        let start = u64_at(bytes, at)?;
        self.inside(start..start.saturating_add(u64_at(bytes, at + 8)?))
    }

    fn inside(&self, range: Range<u64>) -> Result<Range<u64>> {
        ensure!(
            range.end <= self.len,
            "it is truncated: it has {} bytes, and needs at least {}",
            self.len,
            range.end
        );
        Ok(range)
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let range = self.inside(range)?;
        let size = range.end.saturating_sub(range.start);
        ensure!(
            size <= SECTION_LIMIT,
            "its header is damaged: a section has {size} bytes"
        );
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    /// The clock of every stamp, as ftrace would call it.
    pub fn clock_name(&self) -> Result<&'static str> {
        let id = self.attrs[0].clockid();
        ensure!(
            self.attrs.iter().all(|attr| attr.clockid() == id),
            "its events are on different clocks"
        );
        Ok(match id {
            None => "perf",
            Some(0) => "realtime",
            Some(7) => "boot",
            Some(11) => "tai",
            Some(id) => {
                let unknown = || format!("it is on the unknown clock {id}: {HOW_TO_RECORD}");
                clock_of(id).with_context(unknown)?.name()
            }
        })
    }

    /// The clock of every stamp. This fails for one that sync records cannot convert.
    pub fn clock(&self) -> Result<Timebase> {
        let name = self.clock_name()?;
        Timebase::named(name).with_context(|| match name {
            "perf" => format!("it is on perf's own clock: {HOW_TO_RECORD}"),
            _ => format!("it is on the clock {name}, which cannot be converted: {HOW_TO_RECORD}"),
        })
    }

    /// The names of the events, in the order of `attrs`.
    pub fn event_names(&self) -> Result<Vec<String>> {
        let Some((_, section)) = self.features.iter().find(|f| f.0 == feature::EVENT_DESC) else {
            return Ok(Vec::new());
        };
        let bytes = self.read(section.clone())?;
        let name = |(_, name)| String::from_utf8_lossy(c_string(&bytes[name])).into();
        Ok(event_descriptions(&bytes)?.into_iter().map(name).collect())
    }

    /// The index in `attrs` of a record's event.
    pub fn event_of(&self, record: &Record) -> usize {
        record
            .id()
            .and_then(|id| self.ids.get(&id))
            .map_or(0, |&index| index)
    }

    /// Where perf's own part of the file ends.
    fn end(&self) -> u64 {
        let table = self.data.end + 16 * self.features.len() as u64;
        let ends = self.features.iter().map(|(_, section)| section.end);
        ends.fold(table, u64::max)
    }

    pub fn appendix(&self) -> Result<Option<Appendix<'_>>> {
        match self.from_pipe {
            true => Ok(None),
            false => Appendix::read(self),
        }
    }

    fn has(&self, feature: u8) -> bool {
        self.features.iter().any(|found| found.0 == feature)
    }

    /// Fails unless its stamps can be replaced where they are.
    pub fn check_rewritable(&self) -> Result<()> {
        ensure!(
            !self.from_pipe,
            "it was written to a pipe (`perf record -o -`), so has no sync records: {HOW_TO_RECORD}"
        );
        ensure!(
            !self.has(feature::COMPRESSED),
            "it is compressed: record without perf's -z"
        );
        ensure!(
            !self.has(feature::AUXTRACE),
            "it holds a hardware trace, which has a clock of its own"
        );
        Ok(())
    }

    pub fn records(&self) -> Result<Records<'_>> {
        ensure!(
            !self.has(feature::DIR_FORMAT),
            "it is one part of a directory: record without --threads"
        );
        Records::new(self)
    }
}

pub const HOW_TO_RECORD: &str = "record with `pmuclock record --perf -o FILE -- COMMAND`";

/// Where each event's attributes and name are in the feature `EVENT_DESC`.
pub fn event_descriptions(bytes: &[u8]) -> Result<Vec<(Range<usize>, Range<usize>)>> {
    let (events, attr_size, mut at) = (u32_at(bytes, 0)?, u32_at(bytes, 4)?, 8);
    let next = |_| {
        // After the attributes come a number of ids, the name's length, the name, and the ids.
        let attr = at..at + attr_size as usize;
        let (ids, length) = (u32_at(bytes, attr.end)?, u32_at(bytes, attr.end + 4)?);
        let name = attr.end + 8..attr.end + 8 + length as usize;
        at = name.end + 8 * ids as usize;
        ensure!(at <= bytes.len(), "its list of events is damaged");
        Ok((attr, name))
    };
    (0..events).map(next).collect()
}

fn check_magic(header: &[u8]) -> Result<()> {
    match header.first_chunk() {
        Some(b"PERFILE2") => {}
        Some(b"2ELIFREP") => {
            bail!("it comes from a big-endian machine, where pmuclock does not run")
        }
        Some([0x17, 0x08, 0x44, ..]) => bail!("it is a trace.dat, not a perf.data"),
        Some([0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..]) => {
            bail!("it is a compressed archive: unpack it first")
        }
        _ if header.is_empty() => bail!("it is empty"),
        _ => bail!("it is not a perf.data"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptors_last_digit_names_the_clock() {
        let clocks = [-77, -157, -69, -61, 1, 4].map(|id| clock_of(id).unwrap().name());
        let names = "pmu_cycles pmu_cycles pmu_cycles_raw kvm_host mono mono_raw";
        assert_eq!(clocks.join(" "), names);
        assert_eq!([0, 7, -29, -78].map(clock_of), [None; 4]);
    }
}
