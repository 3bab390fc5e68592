// SPDX-License-Identifier: GPL-2.0

//! Walks one CPU's pages in a file, a block at a time.

use super::bytes::{Bytes, CUT_SHORT};
use super::compression::{Expansion, WORTH_A_THREAD};
use super::ring::Page;
use super::{Buffer, Stream, TraceDat};
use anyhow::{ensure, Context, Result};
use std::{mem, ops::Range, os::unix::fs::FileExt};

/// How much of an uncompressed stream is read at once.
const BLOCK: usize = 64 << 10;
const MAX_CHUNK: usize = 128 << 20;
/// How much of a compressed stream is expanded at once, and of all a buffer's streams together.
const EXPANDED: usize = 1 << 20;
const ALL_EXPANDED: usize = 8 << 20;

/// What a cursor has come to.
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
    /// Its part of [`ALL_EXPANDED`].
    share: usize,
    /// The block that follows this one, if the stream is compressed and is one of few.
    coming: Option<Expansion>,
    block: Vec<u8>,
    next_page: usize,
    page: Page,
    payload: Range<usize>,
}

impl Drop for Cursor<'_> {
    /// Otherwise a file of many buffers could start threads faster than they end.
    fn drop(&mut self) {
        self.coming.take().map(Expansion::finish);
    }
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
            share: EXPANDED.min(ALL_EXPANDED / buffer.streams.len()),
            coming: None,
            block: Vec::new(),
            next_page: 0,
            page: Page::default(),
            payload: 0..0,
        };
        if buffer.compressed {
            cursor.chunks = Some(cursor.read(4, Vec::new())?.as_slice().u32()?);
        }
        Ok(cursor)
    }

    /// The current event, which is at least as long as the common fields.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.block[self.payload.clone()]
    }

    #[inline(always)]
    pub fn advance(&mut self) -> Result<Head> {
        loop {
            match self.page.next(&self.block) {
                Ok(Some(event)) => {
                    (self.stamp, self.payload) = (self.page.stamp, event);
                    return Ok(Head::Event);
                }
                Ok(None) => {
                    if let Some(head) = self.turn_page()? {
                        return Ok(head);
                    }
                }
                Err(_) => return Err(self.damage()),
            }
        }
    }

    /// Advances through the rest of the page for as long as `take` takes each event's stamp and bytes.
    /// [`Self::payload`] is then out of date, and any damage is left for [`Self::advance`] to find.
    #[inline(always)]
    pub fn advance_while(&mut self, mut take: impl FnMut(u64, &[u8]) -> bool) {
        let (block, mut page) = (&self.block[..], self.page.clone());
        loop {
            let mut next = page.clone();
            match next.next(block) {
                Ok(Some(event)) if take(next.stamp, &block[event.clone()]) => page = next,
                _ => break,
            }
            self.stamp = page.stamp;
        }
        self.page = page;
    }

    #[cold]
    fn damage(&self) -> anyhow::Error {
        let (cpu, offset) = (self.cpu, self.unread.start);
        anyhow::anyhow!("CPU {cpu}'s events are damaged before byte {offset}: record them again")
    }

    /// Opens the next page. Gives the loss that comes before it, or the end of the stream.
    fn turn_page(&mut self) -> Result<Option<Head>> {
        self.page = Page::default();
        while self.next_page >= self.block.len() {
            if !self.read_block()? {
                return Ok(Some(Head::End));
            }
        }
        let start = self.next_page;
        self.next_page += self.page_size;
        let extent = start..self.next_page.min(self.block.len());
        self.page = Page::open(&self.block, extent, self.trace.long).map_err(|_| self.damage())?;
        let until = self.page.stamp;
        Ok(self.page.missed.map(|count| Head::Loss { count, until }))
    }

    /// Reads the stream's next `size` bytes, and reuses the memory of `bytes` for them.
    fn read(&mut self, size: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (file, Range { start, end }) = (&self.trace.file, &mut self.unread);
        ensure!(size as u64 <= *end - *start, CUT_SHORT);
        bytes.resize(size, 0);
        file.read_exact_at(&mut bytes, *start).context(CUT_SHORT)?;
        *start += size as u64;
        Ok(bytes)
    }

    /// The size of the rest of a compressed stream once it is expanded, and of its largest chunk.
    pub(super) fn expansion(mut self) -> Result<(u64, u64)> {
        let (mut sum, mut largest) = (0, 0);
        for _ in 0..self.chunks.unwrap_or(0) {
            let sizes = self.read(8, Vec::new())?;
            let [packed, plain] = [(&sizes[..4]).u32()?, (&sizes[4..]).u32()?].map(u64::from);
            self.unread.start = self.unread.end.min(self.unread.start + packed);
            (sum, largest) = (sum + plain, plain.max(largest));
        }
        Ok((sum, largest))
    }

    fn read_block(&mut self) -> Result<bool> {
        match self.chunks {
            None if self.unread.is_empty() => return Ok(false),
            None => {
                let left = self.unread.end - self.unread.start;
                let size = left.min(BLOCK.next_multiple_of(self.page_size) as u64) as usize;
                let old = mem::take(&mut self.block);
                self.block = self.read(size, old)?;
            }
            Some(_) => {
                let this = match self.coming.take() {
                    Some(this) => Some(this),
                    None => {
                        let old = mem::take(&mut self.block);
                        self.begin_expansion(old)?
                    }
                };
                let Some(this) = this else {
                    return Ok(false);
                };
                let old = mem::replace(&mut self.block, this.finish()?);
                if self.share >= WORTH_A_THREAD {
                    self.coming = self.begin_expansion(old)?;
                }
            }
        }
        self.next_page = 0;
        Ok(true)
    }

    /// Reads a block's worth of chunks, if any is left, and has them expanded in the memory of `block`.
    fn begin_expansion(&mut self, block: Vec<u8>) -> Result<Option<Expansion>> {
        let (mut chunks, mut size) = (Vec::new(), 0);
        while let Some(left @ 1..) = self.chunks.filter(|_| size <= self.share) {
            let sizes = self.read(8, Vec::new())?;
            let packed = (&sizes[..4]).u32()? as usize;
            let plain = (&sizes[4..]).u32()? as usize;
            ensure!(packed.max(plain) <= MAX_CHUNK, self.damage());
            chunks.push((self.read(packed, sizes)?, plain));
            (self.chunks, size) = (Some(left - 1), size + plain.max(packed + 64));
        }
        let begin = || self.trace.compression.begin(chunks, block);
        (size > 0).then(begin).transpose()
    }
}
