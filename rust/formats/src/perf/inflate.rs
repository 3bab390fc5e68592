// SPDX-License-Identifier: GPL-2.0

//! The records of `perf record -z`. perf compresses its records as one zstd stream, and stores
//! that in pieces. A record may begin in one piece and end in the next.

use super::bytes::u32_at;
use anyhow::{anyhow, ensure, Result};
use std::ops::Range;
use zstd_safe::{DCtx, InBuffer, OutBuffer};

/// The size of `plain`, which is twice that of the largest record.
const BUFFER: usize = 128 << 10;

pub(super) struct Inflater {
    zstd: DCtx<'static>,
    packed: Vec<u8>,
    /// How much of `packed` zstd has taken.
    taken: usize,
    pub plain: Vec<u8>,
    unread: Range<usize>,
}

impl Inflater {
    pub fn new() -> Self {
        Self {
            zstd: DCtx::create(),
            packed: Vec::new(),
            taken: 0,
            plain: vec![0; BUFFER],
            unread: 0..0,
        }
    }

    /// Takes the next piece of the stream. Call this only after [`Self::next`] has given `None`.
    pub fn feed(&mut self, packed: &[u8]) {
        (self.packed, self.taken) = (packed.into(), 0);
    }

    /// Where in `plain` the next record is, if all of it has come.
    pub fn next(&mut self) -> Result<Option<Range<usize>>> {
        loop {
            let rest = &self.plain[self.unread.clone()];
            let size = u32_at(rest, 4).map(|word| (word >> 16) as usize);
            if let Some(size) = size.ok().filter(|&size| size <= rest.len()) {
                ensure!(
                    size >= 8,
                    "it is damaged: a compressed record claims {size} bytes"
                );
                self.unread.start += size;
                return Ok(Some(self.unread.start - size..self.unread.start));
            }
            let kept = self.unread.len();
            self.plain.copy_within(self.unread.clone(), 0);
            let mut input = InBuffer::around(&self.packed[self.taken..]);
            let mut output = OutBuffer::around(&mut self.plain[kept..]);
            if !self.packed.is_empty() {
                let result = self.zstd.decompress_stream(&mut output, &mut input);
                result.map_err(|_| anyhow!("its compressed records are damaged"))?;
            }
            self.unread = 0..kept + output.pos();
            self.taken += input.pos();
            if input.pos() + output.pos() == 0 {
                self.packed.clear();
                self.taken = 0;
                return Ok(None);
            }
        }
    }
}
