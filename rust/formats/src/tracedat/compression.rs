// SPDX-License-Identifier: GPL-2.0

//! The algorithms that trace-cmd compresses with.

use anyhow::{bail, ensure, Result};
use std::cell::RefCell;
use zstd_safe::DCtx;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    None,
    Zlib,
    Zstd,
}

thread_local! {
    /// A decompressor is large, so all streams share one.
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
