// SPDX-License-Identifier: GPL-2.0

//! The file's tables. Version 6 has them in a row; version 7 has each in a section that an
//! option points to.

use super::bytes::{text, Bytes, CUT_SHORT, MAX_TABLE};
use super::{Buffer, Compression, Field, Format, Stream, Symbols, TraceDat, MAGIC};
use anyhow::{bail, ensure, Context, Result};
use std::{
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
const MAX_OPTION_SECTIONS: usize = 1024;
const LATENCY: &str = "it holds a latency tracer's text, not events: record with function_graph";

struct Parser {
    input: BufReader<File>,
    size: u64,
    trace: TraceDat,
    page_size: usize,
    /// The choice in the last copy of `trace_clock`.
    clock: Option<String>,
    /// The buffer that the next statistics are about.
    subject: String,
    ended_in_seconds: Vec<String>,
    streams: usize,
}

pub(super) fn read(file: File) -> Result<TraceDat> {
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
            last_link: None,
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
        ended_in_seconds: Vec::new(),
        streams: 0,
    };
    parser.file()?;
    for buffer in &mut parser.trace.buffers {
        buffer.ended_in_seconds = parser.ended_in_seconds.contains(&buffer.name);
        // Where it does not know a buffer's clock, trace-cmd writes `local`.
        if matches!(buffer.clock.as_str(), "" | "local") {
            buffer.clock = parser.clock.as_deref().unwrap_or("local").into();
        }
    }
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
            let start = next;
            let (section, compressed) = self.section(start, id::DONE)?;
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
                        let (section, _) = self.section(option.u64()?, kind)?;
                        let input = &mut section.as_slice();
                        table(&mut self.trace, &mut self.page_size, kind, input)?;
                    }
                    _ => self.text_option(kind, option),
                }
            };
            if next == 0 {
                let end = start + 16 + (section.len() - options.len()) as u64;
                self.trace.last_link = (!compressed).then_some(end - 8);
                return Ok(());
            }
        }
        bail!(CUT_SHORT)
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

    fn section(&mut self, offset: u64, kind: u16) -> Result<(Vec<u8>, bool)> {
        if !self.enter_section(offset, kind)? {
            return Ok((self.input.blob64()?, false));
        }
        let (_size, packed, plain) = (self.input.u64()?, self.input.u32()?, self.input.u32()?);
        ensure!(u64::from(plain) <= MAX_TABLE, CUT_SHORT);
        let packed = self.input.blob(packed.into())?;
        let mut plain = vec![0; plain as usize];
        self.trace.compression.expand(&packed, &mut plain)?;
        Ok((plain, true))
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
        ensure!(extent.end <= self.size, CUT_SHORT);
        ensure!(cpu < MAX_CPUS && self.streams <= MAX_STREAMS, CUT_SHORT);
        ensure!(buffer.cpus().all(|other| other != cpu), CUT_SHORT);
        buffer.streams.push(Stream { cpu, extent });
        Ok(())
    }

    fn add_buffer(&mut self, buffer: Buffer) -> Result<()> {
        if !buffer.streams.is_empty() {
            ensure!((64..=8 << 20).contains(&buffer.page_size), CUT_SHORT);
            self.trace.buffers.push(buffer);
        }
        Ok(())
    }

    fn text_option(&mut self, kind: u16, option: &[u8]) {
        let text = text(option);
        match kind {
            id::UNAME => self.trace.uname = Some(text),
            id::TRACECLOCK => {
                let chosen = text.split_once('[').and_then(|(_, t)| t.split_once(']'));
                self.clock = chosen.map(|(clock, _)| clock.into());
            }
            id::CPUSTAT => {
                let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
                if let Some(name) = value("Buffer: ") {
                    self.subject = name.into();
                }
                if value("now ts:").is_some_and(|now| now.contains('.')) {
                    self.ended_in_seconds.push(self.subject.clone());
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
            *page = page_size(&text(&input.blob64()?))?;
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
        id::PRINTK => drop(input.blob32()?),
        _ => {
            let command = |line: &str| {
                let (pid, name) = line.split_once(' ')?;
                Some((pid.parse().ok()?, name.into()))
            };
            trace.commands = text(&input.blob64()?).lines().filter_map(command).collect();
        }
    }
    Ok(())
}

fn formats(trace: &mut TraceDat, system: &str, input: &mut impl Bytes) -> Result<()> {
    for _ in 0..input.u32()? {
        if let Some(format) = Format::parse(system, text(&input.blob64()?)) {
            trace.formats.insert(format.id, format);
        }
    }
    Ok(())
}

/// Checks that pages are laid out as a 64-bit kernel's.
fn page_size(header_page: &str) -> Result<usize> {
    let end = |name| {
        let mut fields = header_page.lines().filter_map(Field::parse);
        let field = fields.find(|field| field.name == name);
        field.map(|field| field.end()).context(CUT_SHORT)
    };
    ensure!(end("commit")? == 16, "it comes from a 32-bit kernel");
    end("data")
}
