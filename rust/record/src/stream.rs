// SPDX-License-Identifier: GPL-2.0

//! Moves a profile's sync records from their instance to the disk, for as long as it is recorded.

use super::instance::{Instance, Pipe};
use anyhow::{Context, Result};
use pmuclock_formats::{
    perf::appendix::Writer,
    sync::Record,
    tracedat::{ring::Page, SyncLayout},
};
use std::{
    io::Write,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

/// The kernel's default buffer holds about 350 pages, or 17,000 records.
const PERIOD: Duration = Duration::from_millis(50);
/// The period gets shorter once a CPU fills this many pages during one period.
const BUSY_PAGES: usize = 16;

pub struct Stream {
    layout: SyncLayout,
    /// Each CPU's pipe, and its latest record.
    cpus: Vec<(Pipe, Option<Record>)>,
    block: Vec<u8>,
    /// How many records the kernel overwrote.
    pub lost: u64,
}

impl Stream {
    pub fn open(instance: &Instance) -> Result<Self> {
        let format = instance.format("pmuclock", "sync");
        let pipes = instance.pipes()?.into_iter();
        Ok(Self {
            layout: SyncLayout::of(&format.context("the module has no sync records")?)?,
            cpus: pipes.map(|pipe| (pipe, None)).collect(),
            block: vec![0; BUSY_PAGES * instance.page_size()],
            lost: 0,
        })
    }

    /// Copies records until `stop` has no sender, and then those that are left.
    pub fn copy(&mut self, out: &mut Writer<impl Write>, stop: Receiver<()>) -> Result<()> {
        loop {
            let period = PERIOD / self.drain(out)?.max(1);
            if stop.recv_timeout(period) == Err(RecvTimeoutError::Disconnected) {
                while self.drain(out)? > 0 {}
                return Ok(());
            }
        }
    }

    /// Copies the records that are waiting, and gives the most blocks of pages that any one CPU had.
    fn drain(&mut self, out: &mut Writer<impl Write>) -> Result<u32> {
        let (mut most, room) = (0, self.block.len());
        for (pipe, last) in &mut self.cpus {
            for blocks in 1.. {
                let pages = pipe.read(&mut self.block)?;
                for bytes in pages.chunks(pipe.page_size) {
                    most = most.max(blocks);
                    let mut page = Page::live(bytes)?;
                    while let Some(event) = page.next(bytes)? {
                        let Some(record) = self.layout.decode(&bytes[event])? else {
                            continue;
                        };
                        if let Some(last) = last.replace(record) {
                            self.lost +=
                                u64::from(record.seq.wrapping_sub(last.seq).wrapping_sub(1));
                        }
                        out.push(pipe.cpu, &record)?;
                    }
                }
                if pages.len() < room {
                    break;
                }
            }
        }
        Ok(most)
    }
}
