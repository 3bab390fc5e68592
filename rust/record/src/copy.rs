// SPDX-License-Identifier: GPL-2.0

//! Moves pages from the kernel's buffers to the disk.

use super::{counts::Counters, disk::Disk, fold::Sample, instance::Pipe, lock};
use anyhow::{Context, Result};
use pmuclock_analysis::overhead::Census;
use pmuclock_formats::tracedat::{counts, ring, write::Compressor};
use std::{
    sync::{
        mpsc::{Receiver, RecvTimeoutError},
        Mutex,
    },
    time::Duration,
};

/// The numbers of the file's buffers.
pub const EVENTS: u16 = 1;
pub const SYNC: u16 = 2;
pub const COUNTS: u16 = 3;

/// How much is compressed at once.
const BLOCK: usize = 256 << 10;
/// A copier sleeps less once a CPU fills more than 1/16 of its buffer during one sleep.
const BUSY_SHARE: usize = 16;

/// One CPU's part of one buffer, and the state of copying it.
pub struct Lane<'a> {
    buffer: u16,
    pipe: &'a Pipe,
    size: usize,
    /// It looks at the calls as they are copied, to find the functions that are worth folding.
    pub census: Option<Census<'a>>,
    /// The counts that go with its events are copied along with them.
    pub counters: Option<&'a Counters>,
    /// The last page for which the disk had no room.
    refused: Option<Vec<u8>>,
}

impl<'a> Lane<'a> {
    pub fn new(buffer: u16, pipe: &'a Pipe, size_kb: usize) -> Self {
        Self {
            buffer,
            pipe,
            size: (size_kb << 10).max(pipe.page_size),
            census: None,
            counters: None,
            refused: None,
        }
    }
}

pub struct Copier<'a> {
    disk: &'a Mutex<Disk>,
    sample: &'a Sample,
    compressor: Compressor,
    block: Vec<u8>,
}

impl<'a> Copier<'a> {
    pub fn new(disk: &'a Mutex<Disk>, sample: &'a Sample) -> Self {
        Self {
            disk,
            sample,
            compressor: Compressor::default(),
            block: Vec::new(),
        }
    }

    /// Copies until `stop` has no sender. A failure ends the recording.
    pub fn stream(&mut self, lanes: &mut [&mut Lane], longest: Duration, stop: Receiver<()>) {
        super::keep_up(longest);
        let mut pause = longest;
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let mut busiest = 0;
            for lane in &mut *lanes {
                match self.copy(lane) {
                    Ok(bytes) => busiest = busiest.max(BUSY_SHARE * bytes / lane.size),
                    Err(error) => {
                        lock(self.disk).failure.get_or_insert(format!("{error:#}"));
                        return;
                    }
                }
            }
            pause = longest / (1 + busiest as u32).pow(2);
        }
    }

    /// Copies all that is left, and marks the end of a CPU whose last pages are missing.
    pub fn drain(&mut self, lane: &mut Lane) -> Result<()> {
        lane.census = None;
        while self.copy(lane)? > 0 {}
        if let Some(mut page) = lane.refused.take() {
            ring::make_gap(&mut page);
            lock(self.disk).add(&self.compressor.pages(lane.buffer, lane.pipe.cpu, &page)?)?;
        }
        Ok(())
    }

    /// Copies about one buffer at most, so that other CPUs get their turn, and says how much.
    fn copy(&mut self, lane: &mut Lane) -> Result<usize> {
        let (cpu, page_size, mut copied) = (lane.pipe.cpu, lane.pipe.page_size, 0);
        let room = BLOCK.next_multiple_of(page_size);
        self.block.resize(room.max(self.block.len()), 0);
        while copied < lane.size && copied % room == 0 {
            let pages = lane.pipe.read(&mut self.block[..room]);
            let pages = pages.with_context(|| format!("CPU {cpu}'s events cannot be read"))?;
            if pages.is_empty() {
                break;
            }
            copied += pages.len();
            let part = self.compressor.pages(lane.buffer, cpu, pages)?;
            if lane.buffer == SYNC {
                lock(self.disk).add(&part)?;
            } else if !lock(self.disk).offer(&part) {
                lane.refused = Some(pages[pages.len() - page_size..].into());
            }
            if let Some(census) = &mut lane.census {
                self.sample.add(census, pages.chunks(page_size))?;
            }
        }
        if let Some(counters) = lane.counters {
            let readings = counters.take(cpu);
            let pages = counts::pages(&readings, counters.names.len(), page_size);
            for block in pages.chunks(room) {
                let part = self.compressor.pages(COUNTS, cpu, block)?;
                lock(self.disk).offer(&part);
            }
        }
        Ok(copied)
    }
}
