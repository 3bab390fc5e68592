// SPDX-License-Identifier: GPL-2.0

//! Moves sync records from their instance to the disk, for as long as a recording lasts.

use super::instance::Instance;
use anyhow::{Context, Result};
use pmuclock_analysis::{
    perf::appendix::Writer,
    sync::{Layout, Record},
};
use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

/// The kernel's default buffer holds about 350 pages, or 17,000 records.
const PERIOD: Duration = Duration::from_millis(50);
/// The period shortens once a CPU fills this many pages in one.
const BUSY_PAGES: u32 = 16;

struct Cpu {
    number: u32,
    pipe: File,
    last: Option<Record>,
}

pub struct Stream {
    layout: Layout,
    cpus: Vec<Cpu>,
    page: Vec<u8>,
    /// How many records the kernel overwrote.
    pub lost: u64,
}

impl Stream {
    pub fn open(instance: &Instance) -> Result<Self> {
        let mut cpus = Vec::new();
        for entry in fs::read_dir(instance.path().join("per_cpu"))? {
            let entry = entry?;
            let name = entry.file_name();
            let number = name
                .to_str()
                .and_then(|name| name.strip_prefix("cpu")?.parse().ok());
            let Some(number) = number else { continue };
            let path = entry.path().join("trace_pipe_raw");
            let pipe = File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(&path);
            let pipe = pipe.with_context(|| format!("cannot open {}", path.display()))?;
            cpus.push(Cpu {
                number,
                pipe,
                last: None,
            });
        }
        let page_bytes = match instance.read("buffer_subbuf_size_kb") {
            Ok(kb) => kb.trim().parse::<usize>()? << 10,
            // SAFETY: It takes no pointer. A kernel without that file uses pages of memory.
            Err(_) => usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) })?,
        };
        Ok(Self {
            layout: Layout::parse(&instance.read("events/pmuclock/sync/format")?)?,
            cpus,
            page: vec![0; page_bytes],
            lost: 0,
        })
    }

    /// Copies records until `stop` has no sender, and then those that are left.
    pub fn copy(&mut self, out: &mut Writer<impl Write>, stop: Receiver<()>) -> Result<()> {
        loop {
            let period = PERIOD / (1 + self.drain(out)? / BUSY_PAGES);
            if stop.recv_timeout(period) == Err(RecvTimeoutError::Disconnected) {
                return self.drain(out).map(drop);
            }
        }
    }

    /// Gives the most pages that any CPU had.
    fn drain(&mut self, out: &mut Writer<impl Write>) -> Result<u32> {
        let mut most = 0;
        for cpu in &mut self.cpus {
            for pages in 0.. {
                most = pages.max(most);
                let mut rest = match cpu.pipe.read(&mut self.page) {
                    Ok(0) => break,
                    Ok(size) => events(&self.page[..size]).context(DAMAGED)?,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    // The CPU has never been online.
                    Err(error) if error.raw_os_error() == Some(libc::ENODEV) => break,
                    Err(error) => return Err(error.into()),
                };
                while !rest.is_empty() {
                    let Some(record) = self
                        .layout
                        .decode(next_payload(&mut rest).context(DAMAGED)?)?
                    else {
                        continue;
                    };
                    if let Some(last) = cpu.last.replace(record) {
                        self.lost += u64::from(record.seq.wrapping_sub(last.seq).wrapping_sub(1));
                    }
                    out.push(cpu.number, &record)?;
                }
            }
        }
        Ok(most)
    }
}

const DAMAGED: &str = "the kernel gave a page of sync records that cannot be read";

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// The used part of a page; see `events/header_page`.
fn events(page: &[u8]) -> Option<&[u8]> {
    page.get(16..)?.get(..word(page, 8)? & ((1 << 30) - 1))
}

/// Takes one entry, whose payload is empty unless it is an event; see `events/header_event`. The
/// ring's own stamps are of no use here.
fn next_payload<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    const PADDING: usize = 29;
    let header = word(rest, 0)?;
    let (start, end) = match header & 31 {
        0 => (8, 4 + word(rest, 4)?),
        words @ 1..PADDING => (4, 4 + 4 * words),
        PADDING if header == PADDING => (rest.len(), rest.len()),
        PADDING => [4 + word(rest, 4)?; 2].into(),
        _ => (8, 8),
    };
    let payload = rest.get(start..end)?;
    *rest = &rest[end..];
    Some(payload)
}
