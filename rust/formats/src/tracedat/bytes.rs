// SPDX-License-Identifier: GPL-2.0

//! The little-endian numbers, strings and blobs that the file's tables are made of.

use anyhow::{ensure, Context, Result};
use std::io::{BufRead, Read};

pub const CUT_SHORT: &str = "the file is cut short or damaged: copy or record it again";

/// The largest table that is read into memory. A kernel's symbols take about 12 MB.
pub const MAX_TABLE: u64 = 128 << 20;

pub trait Bytes: BufRead + Sized {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).context(CUT_SHORT)?;
        Ok(bytes)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A string and its terminating zero.
    fn string(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.take(4096).read_until(0, &mut bytes)?;
        ensure!(bytes.last() == Some(&0), CUT_SHORT);
        Ok(text(&bytes))
    }

    fn blob(&mut self, size: u64) -> Result<Vec<u8>> {
        ensure!(size <= MAX_TABLE, CUT_SHORT);
        let mut bytes = Vec::new();
        self.take(size).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 == size, CUT_SHORT);
        Ok(bytes)
    }

    /// A blob after its size in 32 bits.
    fn blob32(&mut self) -> Result<Vec<u8>> {
        let size = self.u32()?;
        self.blob(size.into())
    }

    /// A blob after its size in 64 bits.
    fn blob64(&mut self) -> Result<Vec<u8>> {
        let size = self.u64()?;
        self.blob(size)
    }
}

impl<T: BufRead> Bytes for T {}

/// What comes before the first zero.
pub fn text(bytes: &[u8]) -> String {
    let end = bytes.iter().position(|&byte| byte == 0);
    String::from_utf8_lossy(&bytes[..end.unwrap_or(bytes.len())]).into_owned()
}

/// An unsigned number of up to eight bytes.
pub fn number(bytes: &[u8]) -> u64 {
    let bytes = bytes.iter().rev();
    bytes.fold(0, |number, &byte| (number << 8) | u64::from(byte))
}

/// Takes the low `size` bytes of `value` for a signed number.
#[inline(always)]
pub fn extend_sign(value: u64, size: usize) -> u64 {
    let spare = 64 - 8 * size;
    ((value << spare) as i64 >> spare) as u64
}
