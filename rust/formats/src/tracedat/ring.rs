// SPDX-License-Identifier: GPL-2.0

//! One page of ftrace's ring buffer, as `kernel/trace/ring_buffer.c` lays it out.

use super::bytes;
use anyhow::{anyhow, Error, Result};
use std::ops::Range;

const MISSED_EVENTS: u32 = 1 << 31;
const MISSED_STORED: u32 = 1 << 30;

const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const TIME_STAMP: u32 = 31;
const DELTA_BITS: u32 = 27;
const STAMP_MASK: u64 = (1 << 59) - 1;

/// The size of the fields that every event starts with.
pub(super) const COMMON: usize = 8;

#[cold]
fn damaged() -> Error {
    anyhow!("a page of events is damaged")
}

/// A reader's position in a page. It holds offsets into a block of pages that the caller owns.
#[derive(Clone, Default)]
pub struct Page {
    rest: Range<usize>,
    /// The stamp of the latest event, or at first that of the page.
    pub stamp: u64,
    /// This is `Some` if events were overwritten just before this page. It holds their number if
    /// the page had room for that.
    pub missed: Option<Option<u64>>,
}

impl Page {
    /// Opens the page at `extent` of `block`. `long` is the size of the kernel's `long`.
    pub fn open(block: &[u8], extent: Range<usize>, long: usize) -> Result<Self> {
        let page = &block[extent.clone()];
        let number = |at: usize, size: usize| page.get(at..)?.get(..size).map(bytes::number);
        let (commit, start) = (word(page, 8)?, 8 + long);
        let end = start + (commit & !(MISSED_EVENTS | MISSED_STORED)) as usize;
        let count = number(end, long).filter(|_| commit & MISSED_STORED != 0);
        let stamp = number(0, 8).filter(|_| end <= page.len());
        Ok(Self {
            rest: extent.start + start..extent.start + end,
            stamp: stamp.ok_or_else(damaged)?,
            missed: (commit & MISSED_EVENTS != 0).then_some(count),
        })
    }

    /// Opens a page that this machine's kernel has just given.
    pub fn live(page: &[u8]) -> Result<Self> {
        Self::open(page, 0..page.len(), size_of::<usize>())
    }

    /// How many bytes of events are left.
    pub fn unread(&self) -> usize {
        self.rest.len()
    }

    /// Finds the next event in `block`. An event is at least as long as the common fields.
    #[inline(always)]
    pub fn next(&mut self, block: &[u8]) -> Result<Option<Range<usize>>> {
        while !self.rest.is_empty() {
            let (at, page) = (self.rest.start, &block[..self.rest.end]);
            let header = word(page, at)?;
            let (kind, delta) = (header & 31, u64::from(header >> 5));
            let event = match kind {
                1..PADDING => at + 4..at + 4 + 4 * kind as usize,
                0 => at + 8..at + 4 + (word(page, at + 4)? as usize).next_multiple_of(4),
                PADDING if delta == 0 => break,
                // An event that a filter discarded. Its delta still counts.
                PADDING => {
                    self.rest.start = at + 4 + word(page, at + 4)? as usize;
                    self.stamp = self.stamp.wrapping_add(delta);
                    continue;
                }
                TIME_EXTEND | TIME_STAMP.. => {
                    let time = (u64::from(word(page, at + 4)?) << DELTA_BITS) | delta;
                    self.stamp = match kind {
                        TIME_EXTEND => self.stamp.wrapping_add(time),
                        _ => (self.stamp & !STAMP_MASK) | time,
                    };
                    self.rest.start = at + 8;
                    continue;
                }
            };
            if event.end > self.rest.end || event.len() < COMMON {
                return Err(damaged());
            }
            self.stamp = self.stamp.wrapping_add(delta);
            self.rest.start = event.end;
            return Ok(Some(event));
        }
        Ok(None)
    }
}

/// Empties a page, and marks it as coming after events that are missing.
pub fn make_gap(page: &mut [u8]) {
    page[8..].fill(0);
    page[8..12].copy_from_slice(&MISSED_EVENTS.to_le_bytes());
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> Result<u32> {
    let word = bytes.get(at..).and_then(<[u8]>::first_chunk);
    word.copied().map(u32::from_le_bytes).ok_or_else(damaged)
}
