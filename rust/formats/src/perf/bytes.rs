// SPDX-License-Identifier: GPL-2.0

//! Reads and writes little-endian fields, with an error where a record is too short for one.

use anyhow::{Context, Result};

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    let field = bytes.get(at..).and_then(<[u8]>::first_chunk);
    field.copied().context(SHORT)
}

const SHORT: &str = "the file is damaged: a record is too short for its fields";

pub fn u32_at(bytes: &[u8], at: usize) -> Result<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

pub fn u64_at(bytes: &[u8], at: usize) -> Result<u64> {
    field(bytes, at).map(u64::from_le_bytes)
}

/// The text that comes before the first zero.
pub fn c_string(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) -> Result<()> {
    let field = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut);
    *field.context(SHORT)? = value;
    Ok(())
}
