// SPDX-License-Identifier: GPL-2.0

//! The file's tables. Version 6 has them in a row; version 7 has each in a section that an
//! option points to.

use super::bytes::{text, Bytes, CUT_SHORT, MAX_TABLE};
use super::{printk, MAGIC, UNKNOWN_CLOCK};
use super::{Buffer, Compression, Field, Format, Stream, Symbols, TraceDat};
use anyhow::{bail, ensure, Context, Result};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Seek, SeekFrom},
};

/// The ids of options, and of the sections that they point to.
pub(super) mod id {
    pub const DONE: u16 = 0;
    pub const CPUSTAT: u16 = 2;
    pub const BUFFER: u16 = 3;
    pub const TRACECLOCK: u16 = 4;
    pub const UNAME: u16 = 5;
    pub const CPUCOUNT: u16 = 8;
    pub const STRINGS: u16 = 15;
    pub const HEADER_INFO: u16 = 16;
    pub const FTRACE_EVENTS: u16 = 17;
    pub const EVENT_FORMATS: u16 = 18;
    pub const KALLSYMS: u16 = 19;
    pub const PRINTK: u16 = 20;
    pub const CMDLINES: u16 = 21;
    pub const BUFFER_TEXT: u16 = 22;
}

const MAX_CPUS: u32 = 8192;
const MAX_STREAMS: usize = 4 * MAX_CPUS as usize;
const MAX_BUFFERS: usize = 1024;
/// The kernel keeps 15 bytes of a task's name, and later ones a few more.
const LONGEST_COMMAND: usize = 256;
const MAX_OPTION_SECTIONS: usize = 1024;
pub(super) const EXPANDS: &str = "it expands further than any recording does";
const UNKNOWN_COUNTER: &str = "an unknown counter";
const LATENCY: &str = "it holds a latency tracer's text, not events: record with function_graph";

struct Parser {
    input: BufReader<File>,
    size: u64,
    trace: TraceDat,
    page_size: usize,
    /// The text of the option that names the clock. In version 6 it is often empty, and then means
    /// only that each buffer's list of CPUs is followed by a copy of `trace_clock`.
    clock: Option<String>,
    /// The buffer that the next statistics are about.
    subject: String,
    statistics: BTreeMap<String, Statistics>,
    streams: usize,
    /// The sum of the streams' sizes. Only streams that overlap can make it exceed the file's.
    streamed: u64,
    /// How many more bytes its sections may hold.
    room: u64,
}

/// What the `stats` of a buffer's CPUs say.
#[derive(Default)]
struct Statistics {
    now: Option<Now>,
    dropped: BTreeMap<u32, u64>,
}

/// A buffer's clock when its recording ended.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Now {
    in_seconds: bool,
    /// Whole seconds, or billions of counts.
    coarse: u64,
}

impl Now {
    fn parse(text: &str) -> Option<Self> {
        let (in_seconds, coarse) = match text.trim().split_once('.') {
            Some((seconds, _)) => (true, seconds.parse().ok()?),
            None => (false, text.trim().parse::<u64>().ok()? / 1_000_000_000),
        };
        Some(Self { in_seconds, coarse })
    }

    fn is_near(self, other: Self) -> bool {
        self.in_seconds == other.in_seconds && self.coarse.abs_diff(other.coarse) <= 1
    }
}

pub(super) fn read(file: File, room: u64) -> Result<TraceDat> {
    let metadata = file.metadata()?;
    ensure!(
        metadata.is_file(),
        "it is not a regular file: a trace.dat is read out of order, so save it first"
    );
    let mut parser = Parser {
        input: BufReader::new(file.try_clone()?),
        size: metadata.len(),
        trace: TraceDat {
            file,
            compression: Compression::None,
            long: 8,
            strings: Default::default(),
            formats: Default::default(),
            commands: Default::default(),
            symbols: Symbols::default(),
            buffers: Vec::new(),
            uname: None,
            note: None,
        },
        page_size: 0,
        clock: None,
        subject: String::new(),
        statistics: BTreeMap::new(),
        streams: 0,
        streamed: 0,
        room,
    };
    parser.file()?;
    parser.apply_statistics();
    Ok(parser.trace)
}

impl Parser {
    fn file(&mut self) -> Result<()> {
        self.input.rewind()?;
        match self.input.array::<10>() {
            Ok(magic) if magic == MAGIC => {}
            Ok(magic) if magic.starts_with(b"PERFILE") => {
                bail!("it is a perf.data, not a trace.dat: use perf report")
            }
            _ => bail!("it is not a trace.dat: make one with pmuclock record or trace-cmd record"),
        }
        let version = self.input.string()?;
        let [big_endian, _user_long] = self.input.array()?;
        ensure!(big_endian == 0, "it comes from a big-endian machine");
        self.page_size = self.input.u32()? as usize;
        match version.as_str() {
            "6" => self.version_6(),
            "7" => self.version_7(),
            _ => bail!(
                "it has version {version:?}, and this release reads 6 and 7: \
                 use trace-cmd convert --file-version 7"
            ),
        }
    }

    fn version_6(&mut self) -> Result<()> {
        for kind in id::HEADER_INFO..=id::CMDLINES {
            table(&mut self.trace, &mut self.page_size, kind, &mut self.input)?;
        }
        let cpus = self.input.u32()?;
        let mut buffers = Vec::new();
        let mut top = self.input.stream_position()?;
        if &self.input.array()? == b"options  \0" {
            while let kind @ 1.. = self.input.u16()? {
                let option = self.input.blob32()?;
                let mut option = option.as_slice();
                match kind {
                    id::BUFFER => buffers.push((option.u64()?, option.string()?)),
                    _ => self.text_option(kind, option),
                }
            }
            top = self.input.stream_position()?;
        }
        for (offset, name) in [(top, String::new())].into_iter().chain(buffers) {
            self.seek(offset)?;
            let kind = self.input.array()?;
            ensure!(&kind != b"latency  \0", LATENCY);
            ensure!(&kind == b"flyrecord\0" && cpus <= MAX_CPUS, CUT_SHORT);
            let mut buffer = Buffer {
                name,
                page_size: self.page_size,
                ..Buffer::default()
            };
            for cpu in 0..cpus {
                let (offset, size) = (self.input.u64()?, self.input.u64()?);
                self.add_stream(&mut buffer, cpu, offset, size)?;
            }
            if let Some(option) = &self.clock {
                let copy = self.input.blob64().map(|copy| text(&copy));
                let copy = copy.unwrap_or_default();
                buffer.clock = chosen(&copy).or(chosen(option)).unwrap_or_default().into();
            }
            self.add_buffer(buffer)?;
        }
        Ok(())
    }

    fn version_7(&mut self) -> Result<()> {
        self.trace.compression = Compression::named(&self.input.string()?)?;
        self.input.string()?;
        let mut next = self.input.u64()?;
        let mut tables_read = 0u32;
        for _ in 0..MAX_OPTION_SECTIONS {
            let section = self.section(next, id::DONE)?;
            let mut options = section.as_slice();
            next = loop {
                let (kind, option) = (options.u16()?, options.blob32()?);
                let mut option = option.as_slice();
                match kind {
                    id::DONE => break option.u64()?,
                    id::BUFFER => self.buffer_option(option)?,
                    id::BUFFER_TEXT => bail!(LATENCY),
                    id::HEADER_INFO..=id::CMDLINES if tables_read & (1 << kind) == 0 => {
                        tables_read |= 1 << kind;
                        let section = self.section(option.u64()?, kind)?;
                        let input = &mut section.as_slice();
                        table(&mut self.trace, &mut self.page_size, kind, input)?;
                    }
                    _ => self.text_option(kind, option),
                }
            };
            if next == 0 {
                // Where it does not know the clock, trace-cmd writes `local`.
                let mut buffers = self.trace.buffers.iter_mut();
                let top = buffers.find(|buffer| buffer.name.is_empty() && buffer.clock == "local");
                if let Some((top, clock)) = top.zip(self.clock.as_deref().and_then(chosen)) {
                    top.clock = clock.into();
                }
                return Ok(());
            }
        }
        bail!(CUT_SHORT)
    }

    /// Corrects the names of the buffers' clocks. trace-cmd gives all buffers the name of one clock,
    /// though they may be on several. The time in each buffer's statistics shows if that is wrong.
    fn apply_statistics(&mut self) {
        let now = |name: &str| self.statistics.get(name)?.now;
        let top = self.trace.buffers.iter().find(|it| it.name.is_empty());
        let top_clock = top.map(|top| top.clock.clone());
        for buffer in &mut self.trace.buffers {
            let own = now(&buffer.name);
            let top = now("").filter(|_| top_clock.as_ref() == Some(&buffer.clock));
            let differs = top.zip(own).is_some_and(|(top, own)| !top.is_near(own));
            let in_seconds = own.map(|now| now.in_seconds);
            let is_mislabelled = match in_seconds {
                Some(false) if buffer.counts_nanoseconds() => true,
                // If it ends in seconds just as the top buffer does, the clock was switched.
                Some(true) if buffer.is_pmu() => differs,
                _ => differs && top.map(|now| now.in_seconds) == in_seconds,
            };
            buffer.ended_in_seconds = in_seconds == Some(true);
            if is_mislabelled || buffer.clock.is_empty() {
                buffer.clock = match in_seconds {
                    Some(false) => UNKNOWN_COUNTER.into(),
                    _ => UNKNOWN_CLOCK.into(),
                };
            }
            let statistics = self.statistics.get(&buffer.name);
            buffer.dropped = statistics.map(|it| it.dropped.clone()).unwrap_or_default();
        }
    }

    fn seek(&mut self, offset: u64) -> Result<()> {
        ensure!(offset <= self.size, CUT_SHORT);
        self.input.seek(SeekFrom::Start(offset))?;
        Ok(())
    }

    /// Reads a section's header, up to its size, and tells whether the section is compressed.
    fn enter_section(&mut self, offset: u64, kind: u16) -> Result<bool> {
        self.seek(offset)?;
        let (found, flags, _name) = (self.input.u16()?, self.input.u16()?, self.input.u32()?);
        ensure!(found == kind, CUT_SHORT);
        Ok(flags & 1 != 0)
    }

    fn section(&mut self, offset: u64, kind: u16) -> Result<Vec<u8>> {
        let section = match self.enter_section(offset, kind)? {
            true => self.expand()?,
            false => self.input.blob64()?,
        };
        let room = self.room.checked_sub(section.len() as u64);
        self.room = room.context(EXPANDS)?;
        Ok(section)
    }

    fn expand(&mut self) -> Result<Vec<u8>> {
        let (_size, packed, plain) = (self.input.u64()?, self.input.u32()?, self.input.u32()?);
        ensure!(u64::from(plain) <= MAX_TABLE, CUT_SHORT);
        let packed = self.input.blob(packed.into())?;
        let mut plain = vec![0; plain as usize];
        self.trace.compression.expand(&packed, &mut plain)?;
        Ok(plain)
    }

    fn buffer_option(&mut self, mut option: &[u8]) -> Result<()> {
        let section = option.u64()?;
        let mut buffer = Buffer {
            name: option.string()?,
            clock: option.string()?,
            page_size: option.u32()? as usize,
            compressed: self.enter_section(section, id::BUFFER)?,
            ..Buffer::default()
        };
        for _ in 0..option.u32()? {
            let (cpu, offset, size) = (option.u32()?, option.u64()?, option.u64()?);
            self.add_stream(&mut buffer, cpu, offset, size)?;
        }
        self.add_buffer(buffer)
    }

    fn add_stream(&mut self, buffer: &mut Buffer, cpu: u32, offset: u64, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        // The size leaves out the count of chunks that a compressed stream starts with.
        let count = if buffer.compressed { 4 } else { 0 };
        let extent = offset..offset.saturating_add(size).saturating_add(count);
        self.streams += 1;
        self.streamed = self.streamed.saturating_add(size);
        ensure!(extent.end.max(self.streamed) <= self.size, CUT_SHORT);
        ensure!(cpu < MAX_CPUS && self.streams <= MAX_STREAMS, CUT_SHORT);
        ensure!(buffer.cpus().all(|other| other != cpu), CUT_SHORT);
        buffer.streams.push(Stream { cpu, extent });
        Ok(())
    }

    fn add_buffer(&mut self, buffer: Buffer) -> Result<()> {
        if !buffer.streams.is_empty() {
            ensure!((64..=8 << 20).contains(&buffer.page_size), CUT_SHORT);
            ensure!(self.trace.buffers.len() < MAX_BUFFERS, CUT_SHORT);
            self.trace.buffers.push(buffer);
        }
        Ok(())
    }

    fn text_option(&mut self, kind: u16, option: &[u8]) {
        let text = text(option);
        match kind {
            id::UNAME => self.trace.uname = Some(text),
            id::TRACECLOCK => self.clock = Some(text),
            id::CPUSTAT => {
                let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
                let number = |key| value(key)?.trim().parse::<u64>().ok();
                if let Some(name) = value("Buffer: ") {
                    self.subject = name.into();
                }
                let statistics = self.statistics.entry(self.subject.clone()).or_default();
                statistics.now = statistics.now.max(value("now ts:").and_then(Now::parse));
                if let (Some(cpu), Some(count @ 1..)) = (number("CPU:"), number("dropped events:"))
                {
                    statistics.dropped.insert(cpu as u32, count);
                }
            }
            _ => {}
        }
    }
}

fn table(trace: &mut TraceDat, page: &mut usize, kind: u16, input: &mut impl Bytes) -> Result<()> {
    match kind {
        id::HEADER_INFO => {
            input.string()?;
            (trace.long, *page) = page_layout(&text(&input.blob64()?))?;
            input.string()?;
            input.blob64()?;
        }
        id::FTRACE_EVENTS => formats(trace, "ftrace", input)?,
        id::EVENT_FORMATS => {
            for _ in 0..input.u32()? {
                formats(trace, &input.string()?, input)?;
            }
        }
        id::KALLSYMS => trace.symbols = Symbols::parse(&input.blob32()?),
        id::PRINTK => trace.strings = printk::strings(&text(&input.blob32()?)),
        _ => {
            let command = |line: &str| {
                let (pid, name) = line
                    .split_once(' ')
                    .filter(|it| it.1.len() <= LONGEST_COMMAND)?;
                Some((pid.parse().ok()?, name.into()))
            };
            trace.commands = text(&input.blob64()?).lines().filter_map(command).collect();
        }
    }
    Ok(())
}

fn formats(trace: &mut TraceDat, system: &str, input: &mut impl Bytes) -> Result<()> {
    for _ in 0..input.u32()? {
        if let Some(format) = Format::parse(system, &text(&input.blob64()?)) {
            trace.formats.insert(format.id, format);
        }
    }
    Ok(())
}

/// The sizes of the kernel's `long` and of a page.
fn page_layout(header_page: &str) -> Result<(usize, usize)> {
    let end = |name| {
        let mut fields = header_page.lines().filter_map(Field::parse);
        let field = fields.find(|field| field.name == name);
        field.map(|field| field.end()).context(CUT_SHORT)
    };
    let long = end("commit")?.wrapping_sub(8);
    ensure!(matches!(long, 4 | 8), CUT_SHORT);
    Ok((long, end("data")?))
}

/// The clock that the text of a `trace_clock` shows as selected.
pub fn chosen(menu: &str) -> Option<&str> {
    Some(menu.split_once('[')?.1.split_once(']')?.0)
}
