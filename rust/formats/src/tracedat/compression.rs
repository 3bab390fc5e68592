// SPDX-License-Identifier: GPL-2.0

//! The algorithms that trace-cmd compresses with.

use anyhow::{bail, ensure, Context, Result};
use std::{cell::RefCell, mem, panic, thread};
use zstd_safe::DCtx;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    None,
    Zlib,
    Zstd,
}

/// Expanding this much takes far longer than starting a thread.
pub const WORTH_A_THREAD: usize = 256 << 10;

/// Chunks that are being expanded into one block.
pub enum Expansion {
    Done(Vec<u8>),
    Running(thread::JoinHandle<Result<Vec<u8>>>),
}

impl Expansion {
    pub fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Done(block) => Ok(block),
            Self::Running(thread) => thread.join().unwrap_or_else(|it| panic::resume_unwind(it)),
        }
    }
}

thread_local! {
    /// A decompressor is large, so all of a thread's streams share one.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

impl Compression {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "none" => Self::None,
            "zlib" => Self::Zlib,
            "zstd" => Self::Zstd,
            _ => bail!(
                "it is compressed with {name:?}, which this release cannot read: \
                 use trace-cmd convert --compression zstd"
            ),
        })
    }

    /// Begins to decompress chunks, each with its size, into `block`. That takes longer than anything
    /// else in a report, so much of it is left to another thread.
    pub fn begin(self, chunks: Vec<(Vec<u8>, usize)>, mut block: Vec<u8>) -> Result<Expansion> {
        let size = chunks.iter().map(|chunk| chunk.1).sum();
        let expand = move || {
            block.resize(size, 0);
            let mut rest = &mut block[..];
            for (packed, size) in chunks {
                let plain;
                (plain, rest) = mem::take(&mut rest).split_at_mut(size);
                self.expand(&packed, plain)?;
            }
            Ok(block)
        };
        if size < WORTH_A_THREAD {
            return expand().map(Expansion::Done);
        }
        let thread = thread::Builder::new().spawn(expand);
        Ok(Expansion::Running(thread.context("cannot start a thread")?))
    }

    /// Decompresses `packed` into `plain`, and fails unless that fills it exactly.
    pub fn expand(self, packed: &[u8], plain: &mut [u8]) -> Result<()> {
        use miniz_oxide::inflate::decompress_slice_iter_to_slice as inflate;
        let size = match self {
            Self::None => None,
            Self::Zlib => inflate(plain, [packed].into_iter(), true, false).ok(),
            Self::Zstd => ZSTD.with_borrow_mut(|zstd| zstd.decompress(plain, packed).ok()),
        };
        ensure!(
            size == Some(plain.len()),
            "its compressed data is damaged: copy or record it again"
        );
        Ok(())
    }
}
