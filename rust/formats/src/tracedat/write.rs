// SPDX-License-Identifier: GPL-2.0

//! Writes a trace.dat of version 7, compressed with zstd.
//!
//! The format wants each CPU's pages in one piece, but they arrive mixed. So they go to a *spool*
//! first, as [`Part`]s that each say where they belong. The spool alone is enough to make the file,
//! even after its writer has been killed. The spool is moved into the file from its end backwards,
//! and shrinks as the file grows, so this works even when the recording has filled its disk.

use super::{bytes::number, header::id, MAGIC};
use anyhow::{anyhow, Result};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
};
use zstd_safe::CCtx;

/// Speed matters more than size while the kernel's buffers fill.
const LEVEL: i32 = -1;
/// The size of a label, which holds a part's place and size. A part has one before and one after
/// its bytes, so that the spool can be walked in both directions.
const LABEL: u64 = 12;
const SECTION_HEADER: u64 = 16;
/// The largest piece that is moved at once, and so the free space that moving needs.
const STEP: u64 = 256 << 10;

/// The tables, with the ids of their sections.
#[derive(Clone, Copy)]
#[repr(u16)]
pub enum Table {
    PageLayout = id::HEADER_INFO,
    FtraceEvents = id::FTRACE_EVENTS,
    OtherEvents = id::EVENT_FORMATS,
    Symbols = id::KALLSYMS,
    PrintkFormats = id::PRINTK,
    Commands = id::CMDLINES,
}

/// The kinds of place, in the order in which they lie in the file.
const OPTION: u16 = 0;
const TABLE: u16 = 1;
const BUFFER: u16 = 2;
const PAGES: u16 = 3;

/// Where a part belongs: its kind, then an option's or table's id or a buffer's number, then a CPU.
type Place = (u16, u16, u32);

pub struct Part(Vec<u8>);

impl Part {
    fn new((kind, number, cpu): Place, bytes: &[u8]) -> Self {
        let size = (bytes.len() as u32).to_le_bytes();
        let (kind, number) = (kind.to_le_bytes(), number.to_le_bytes());
        let label = [&kind[..], &number, &cpu.to_le_bytes(), &size].concat();
        Self([&label, bytes, &label].concat())
    }

    /// Describes the buffer `number`. The top instance's name is empty.
    pub fn buffer(number: u16, name: &str, clock: &str, page_size: usize) -> Self {
        let mut bytes = format!("{name}\0{clock}\0").into_bytes();
        bytes.extend((page_size as u32).to_le_bytes());
        Self::new((BUFFER, number, 0), &bytes)
    }

    /// Without this, trace-cmd would print any clock's stamps as seconds.
    pub fn clock(name: &str) -> Self {
        Self::option(id::TRACECLOCK, format!("[{name}]\n\0").as_bytes())
    }

    /// One CPU's `stats`, or the heading of an instance's.
    pub fn statistics(text: &str) -> Self {
        Self::option(id::CPUSTAT, format!("{text}\0").as_bytes())
    }

    pub fn machine(uname: &str, cpus: u32) -> Self {
        let uname = Self::option(id::UNAME, format!("{uname}\0").as_bytes());
        Self([uname.0, Self::option(id::CPUCOUNT, &cpus.to_le_bytes()).0].concat())
    }

    fn option(id: u16, bytes: &[u8]) -> Self {
        Self::new((OPTION, id, 0), bytes)
    }
}

pub struct Compressor(CCtx<'static>);

impl Default for Compressor {
    fn default() -> Self {
        Self(CCtx::create())
    }
}

impl Compressor {
    /// If a spool gets several tables of one kind, the last one counts.
    pub fn table(&mut self, table: Table, bytes: &[u8]) -> Result<Part> {
        Ok(Part::new((TABLE, table as u16, 0), &self.chunk(bytes)?))
    }

    /// Whole pages, which follow those given before for the same buffer and CPU.
    pub fn pages(&mut self, buffer: u16, cpu: u32, pages: &[u8]) -> Result<Part> {
        Ok(Part::new((PAGES, buffer, cpu), &self.chunk(pages)?))
    }

    fn chunk(&mut self, plain: &[u8]) -> Result<Vec<u8>> {
        let mut chunk = vec![0; 8 + zstd_safe::compress_bound(plain.len())];
        let size = self.0.compress(&mut chunk[8..], plain, LEVEL);
        let size = size.map_err(|code| anyhow!("zstd: {}", zstd_safe::get_error_name(code)))?;
        let sizes = [size, plain.len()].map(|size| (size as u32).to_le_bytes());
        chunk[..8].copy_from_slice(sizes.as_flattened());
        chunk.truncate(8 + size);
        Ok(chunk)
    }
}

/// Writes all of some bytes at an offset of a file.
pub type WriteAt<'a> = &'a dyn Fn(&[u8], u64) -> io::Result<()>;

pub struct Spool {
    file: File,
    end: u64,
}

/// What a spool holds for one place.
#[derive(Default)]
struct Extent {
    size: u64,
    parts: u32,
    /// Where in the trace.dat the bytes that are still to be moved end.
    end: u64,
}

impl Spool {
    /// `file` is either empty, or the spool of a recorder that has stopped writing.
    pub fn new(file: File) -> io::Result<Self> {
        let end = file.metadata()?.len();
        Ok(Self { file, end })
    }

    /// Adds all of the part, or none of it.
    pub fn add(&mut self, part: &Part) -> io::Result<()> {
        let written = self.file.write_all_at(&part.0, self.end);
        written.inspect_err(|_| drop(self.file.set_len(self.end)))?;
        self.end += part.0.len() as u64;
        Ok(())
    }

    fn read(&self, at: u64, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(bytes)
    }

    fn label(&self, at: u64) -> io::Result<(Place, u64)> {
        let label = self.read(at, LABEL)?;
        let field = |at: usize, size: usize| number(&label[at..at + size]);
        let place = (field(0, 2) as u16, field(2, 2) as u16, field(4, 4) as u32);
        Ok((place, field(8, 4)))
    }

    /// Writes the trace.dat to an empty file.
    pub fn finish(mut self, out: WriteAt, page_size: usize) -> io::Result<()> {
        let (mut options, mut buffers) = (Vec::new(), BTreeMap::new());
        let (mut extents, mut at) = (BTreeMap::<Place, Extent>::new(), 0);
        // A writer that was killed may have left a part unfinished.
        while at + 2 * LABEL <= self.end {
            let (place, size) = self.label(at)?;
            if at + size + 2 * LABEL > self.end {
                break;
            }
            match place {
                (OPTION, id, _) => push_option(&mut options, id, &self.read(at + LABEL, size)?),
                (BUFFER, number, _) => drop(buffers.insert(number, self.read(at + LABEL, size)?)),
                (kind, ..) => {
                    let extent = extents.entry(place).or_default();
                    extent.size = size + if kind == TABLE { 0 } else { extent.size };
                    extent.parts += 1;
                }
            }
            at += size + 2 * LABEL;
        }
        self.end = at;

        let mut head = [MAGIC, b"7\0\0", &[size_of::<usize>() as u8]].concat();
        head.extend((page_size as u32).to_le_bytes());
        write!(head, "zstd\0{}\0", zstd_safe::version_string())?;
        let mut end = head.len() as u64 + 8;
        for (&(_, id, _), table) in extents.range_mut(..(BUFFER, 0, 0)) {
            out(&section(id, true, table.size), end)?;
            push_option(&mut options, id, &end.to_le_bytes());
            table.end = end + SECTION_HEADER + table.size;
            end = table.end;
        }
        for (number, description) in buffers {
            let (start, mut cpus, mut count) = (end, Vec::new(), 0u32);
            end += SECTION_HEADER;
            let streams = (PAGES, number, 0)..=(PAGES, number, u32::MAX);
            for (&(.., cpu), stream) in extents.range_mut(streams) {
                let offset = end.next_multiple_of(page_size as u64);
                out(&stream.parts.to_le_bytes(), offset)?;
                cpus.extend(cpu.to_le_bytes());
                cpus.extend([offset, stream.size].map(u64::to_le_bytes).as_flattened());
                stream.end = offset + 4 + stream.size;
                (end, count) = (stream.end, count + 1);
            }
            let size = end - start - SECTION_HEADER;
            out(&section(id::BUFFER, true, size), start)?;
            let (start, count) = (start.to_le_bytes(), count.to_le_bytes());
            let option = [&start[..], &description, &count, &cpus].concat();
            push_option(&mut options, id::BUFFER, &option);
        }
        push_option(&mut options, id::DONE, &[0; 8]);
        let header = section(id::DONE, false, options.len() as u64);
        // Every section names the first string of the last one as its description.
        let strings = [&section(id::STRINGS, false, 1)[..], b"\0"].concat();
        out(&[header, options, strings].concat(), end)?;

        self.move_parts(out, &mut extents)?;
        head.extend(end.to_le_bytes());
        out(&head, 0)
    }

    fn move_parts(&self, out: WriteAt, extents: &mut BTreeMap<Place, Extent>) -> io::Result<()> {
        let mut end = self.end;
        while end > 0 {
            let (place, size) = self.label(end - LABEL)?;
            let start = end - LABEL - size;
            // If the place is already full, this is a table that a later one has replaced.
            if let Some(extent) = extents.get_mut(&place).filter(|extent| extent.size > 0) {
                (extent.size, extent.end) = (extent.size - size, extent.end - size);
                move_tail(&self.file, start, size, out, extent.end)?;
            }
            end = start - LABEL;
        }
        Ok(())
    }
}

/// Moves `size` bytes at `start` of `from` to `offset` of `to`, and cuts `from` off at `start`.
pub fn move_tail(from: &File, start: u64, size: u64, to: WriteAt, offset: u64) -> io::Result<()> {
    let mut left = size;
    while left > 0 {
        let mut bytes = vec![0; left.min(STEP) as usize];
        left -= bytes.len() as u64;
        from.read_exact_at(&mut bytes, start + left)?;
        from.set_len(start + left)?;
        to(&bytes, offset + left)?;
    }
    Ok(())
}

pub(super) fn section(id: u16, compressed: bool, size: u64) -> Vec<u8> {
    let flags = u16::from(compressed).to_le_bytes();
    [&id.to_le_bytes()[..], &flags, &[0; 4], &size.to_le_bytes()].concat()
}

fn push_option(options: &mut Vec<u8>, id: u16, data: &[u8]) {
    options.extend(id.to_le_bytes());
    options.extend((data.len() as u32).to_le_bytes());
    options.extend(data);
}

/// `bytes` after their size in 32 bits, as the tables of symbols and of printk formats are.
pub fn blob32(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// `bytes` after their size in 64 bits, as the table of commands is.
pub fn blob64(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

/// [`Table::PageLayout`], from tracefs's two files.
pub fn page_layout(header_page: &[u8], header_event: &[u8]) -> Vec<u8> {
    let (page, event) = (blob64(header_page), blob64(header_event));
    [&b"header_page\0"[..], &page, b"header_event\0", &event].concat()
}

/// [`Table::FtraceEvents`], from the events' `format` files.
pub fn formats(formats: &[Vec<u8>]) -> Vec<u8> {
    let count = (formats.len() as u32).to_le_bytes();
    let blobs = formats.iter().flat_map(|format| blob64(format));
    count.into_iter().chain(blobs).collect()
}

/// [`Table::OtherEvents`], from each system's name and `format` files.
pub fn systems(systems: &BTreeMap<String, Vec<Vec<u8>>>) -> Vec<u8> {
    let mut table = (systems.len() as u32).to_le_bytes().to_vec();
    for (name, events) in systems {
        table.extend([name.as_bytes(), b"\0", &formats(events)].concat());
    }
    table
}
