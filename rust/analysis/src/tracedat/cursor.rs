// SPDX-License-Identifier: GPL-2.0

//! Walks one CPU's ring-buffer pages, as `kernel/trace/ring_buffer.c` lays them out.

use super::bytes::CUT_SHORT;
use super::{Buffer, Stream, TraceDat};
use anyhow::{ensure, Context, Result};
use std::{ops::Range, os::unix::fs::FileExt};

/// How much of an uncompressed stream is read at once.
const BLOCK: usize = 64 << 10;
const MAX_CHUNK: usize = 128 << 20;

const PAGE_HEADER: usize = 16;
const MISSED_EVENTS: u32 = 1 << 31;
const MISSED_STORED: u32 = 1 << 30;

const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const TIME_STAMP: u32 = 31;
const DELTA_BITS: u32 = 27;
const STAMP_MASK: u64 = (1 << 59) - 1;

/// The fields that every event starts with.
const COMMON: usize = 8;

#[derive(Clone, Copy, Debug)]
pub enum Head {
    Event,
    /// Events are missing between the cursor's stamp and `until`.
    Loss {
        count: Option<u64>,
        until: u64,
    },
    End,
}

pub struct Cursor<'a> {
    trace: &'a TraceDat,
    pub cpu: u32,
    pub stamp: u64,
    page_size: usize,
    /// What is left of the stream in the file.
    pub unread: Range<u64>,
    /// How many chunks are left, if the stream is compressed.
    chunks: Option<u32>,
    block: Vec<u8>,
    next_page: usize,
    /// What is left of the current page, in `block`.
    rest: Range<usize>,
    /// The stamp that the next event's delta counts from.
    base: u64,
    payload: Range<usize>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(trace: &'a TraceDat, buffer: &Buffer, stream: &Stream) -> Result<Self> {
        let mut cursor = Self {
            trace,
            cpu: stream.cpu,
            stamp: 0,
            page_size: buffer.page_size,
            unread: stream.extent.clone(),
            chunks: None,
            block: Vec::new(),
            next_page: 0,
            rest: 0..0,
            base: 0,
            payload: 0..0,
        };
        if buffer.compressed {
            cursor.chunks = Some(cursor.word(0, &cursor.peek(4)?)?);
            cursor.unread.start += 4;
        }
        Ok(cursor)
    }

    /// The current event, which is at least as long as the common fields.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.block[self.payload.clone()]
    }

    #[inline]
    pub fn advance(&mut self) -> Result<Head> {
        loop {
            if self.rest.is_empty() {
                match self.turn_page()? {
                    Some(head) => return Ok(head),
                    None => continue,
                }
            }
            let (at, page) = (self.rest.start, &self.block[..self.rest.end]);
            let header = self.word(at, page)?;
            let (kind, delta) = (header & 31, u64::from(header >> 5));
            let payload = match kind {
                1..PADDING => at + 4..at + 4 + 4 * kind as usize,
                0 => at + 8..at + 4 + (self.word(at + 4, page)? as usize).next_multiple_of(4),
                PADDING if delta == 0 => {
                    self.rest.start = self.rest.end;
                    continue;
                }
                // An event that a filter discarded. Its delta still counts.
                PADDING => {
                    self.rest.start = at + 4 + self.word(at + 4, page)? as usize;
                    self.base = self.base.wrapping_add(delta);
                    continue;
                }
                TIME_EXTEND | TIME_STAMP.. => {
                    let time = (u64::from(self.word(at + 4, page)?) << DELTA_BITS) | delta;
                    self.base = match kind {
                        TIME_EXTEND => self.base.wrapping_add(time),
                        _ => (self.base & !STAMP_MASK) | time,
                    };
                    self.rest.start = at + 8;
                    continue;
                }
            };
            if payload.end > self.rest.end || payload.len() < COMMON {
                return Err(self.damage());
            }
            self.base = self.base.wrapping_add(delta);
            self.stamp = self.base;
            self.rest.start = payload.end;
            self.payload = payload;
            return Ok(Head::Event);
        }
    }

    #[inline(always)]
    fn word(&self, at: usize, bytes: &[u8]) -> Result<u32> {
        match bytes.get(at..).and_then(<[u8]>::first_chunk) {
            Some(word) => Ok(u32::from_le_bytes(*word)),
            None => Err(self.damage()),
        }
    }

    #[cold]
    fn damage(&self) -> anyhow::Error {
        let (cpu, offset) = (self.cpu, self.unread.start);
        anyhow::anyhow!("CPU {cpu}'s events are damaged before byte {offset}: record them again")
    }

    /// Opens the next page, and gives whatever comes before its first event.
    fn turn_page(&mut self) -> Result<Option<Head>> {
        while self.next_page >= self.block.len() {
            if !self.read_block()? {
                return Ok(Some(Head::End));
            }
        }
        let start = self.next_page;
        self.next_page += self.page_size;
        let page = &self.block[start..self.next_page.min(self.block.len())];
        let long = |at: usize| Some(u64::from_le_bytes(*page.get(at..)?.first_chunk()?));
        let commit = self.word(8, page)?;
        let end = PAGE_HEADER + (commit & !(MISSED_EVENTS | MISSED_STORED)) as usize;
        let until = long(0).filter(|_| end <= page.len());
        let until = until.ok_or_else(|| self.damage())?;
        let count = long(end).filter(|_| commit & MISSED_STORED != 0);
        self.base = until;
        self.rest = start + PAGE_HEADER..start + end;
        Ok((commit & MISSED_EVENTS != 0).then_some(Head::Loss { count, until }))
    }

    fn peek(&self, size: usize) -> Result<Vec<u8>> {
        ensure!(
            size as u64 <= self.unread.end - self.unread.start,
            CUT_SHORT
        );
        let mut bytes = vec![0; size];
        let file = &self.trace.file;
        file.read_exact_at(&mut bytes, self.unread.start)
            .context(CUT_SHORT)?;
        Ok(bytes)
    }

    fn read_block(&mut self) -> Result<bool> {
        let size = match self.chunks {
            Some(0) => return Ok(false),
            None if self.unread.is_empty() => return Ok(false),
            None => {
                let left = self.unread.end - self.unread.start;
                let size = left.min(BLOCK.next_multiple_of(self.page_size) as u64) as usize;
                self.block = self.peek(size)?;
                size
            }
            Some(chunks) => {
                let sizes = self.peek(8)?;
                let packed = self.word(0, &sizes)? as usize;
                let plain = self.word(4, &sizes)? as usize;
                if packed.max(plain) > MAX_CHUNK {
                    return Err(self.damage());
                }
                let chunk = self.peek(8 + packed)?;
                self.block.resize(plain, 0);
                let compression = self.trace.compression;
                compression.expand(&chunk[8..], &mut self.block)?;
                self.chunks = Some(chunks - 1);
                chunk.len()
            }
        };
        self.unread.start += size as u64;
        self.next_page = 0;
        Ok(true)
    }
}
