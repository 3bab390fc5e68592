// SPDX-License-Identifier: GPL-2.0

//! ftrace's binary pages, as `events/header_page` and `events/header_event` describe them.

use anyhow::{Context, Result};

const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const TIME_STAMP: u32 = 31;
const DELTA_BITS: u32 = 27;
/// The bits above tell of overwritten records.
const LENGTH_MASK: u32 = (1 << 30) - 1;

pub struct Record {
    pub stamp: u64,
    pub data: Vec<u8>,
}

impl Record {
    pub fn id(&self) -> u16 {
        u16::from_le_bytes([self.data[0], self.data[1]])
    }

    /// The low 32 bits of the field at `offset`.
    pub fn field(&self, offset: usize) -> u32 {
        word(&self.data, offset).expect("the event's format gave this offset")
    }

    /// The 64 bits at `offset`.
    pub fn wide_field(&self, offset: usize) -> Result<u64> {
        let bytes = self.data[offset..].first_chunk();
        Ok(u64::from_le_bytes(*bytes.context("a short record")?))
    }

    /// The first four bytes written to `trace_marker_raw`.
    pub fn marker(&self) -> u32 {
        self.field(8)
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Appends a page's records, or gives `None` if they overrun it.
pub fn parse(page: &[u8], records: &mut Vec<Record>) -> Option<()> {
    let mut stamp = u64::from_le_bytes(*page.first_chunk()?);
    let mut rest = page
        .get(16..)?
        .get(..(word(page, 8)? & LENGTH_MASK) as usize)?;
    while let Some(header) = word(rest, 0) {
        let (kind, delta) = (header & 31, u64::from(header >> 5));
        let wide = || Some((u64::from(word(rest, 4)?) << DELTA_BITS) | delta);
        let size = match kind {
            PADDING if delta == 0 => break,
            0 | PADDING => 4 + word(rest, 4)? as usize,
            TIME_EXTEND | TIME_STAMP => 8,
            words => 4 + 4 * words as usize,
        };
        match kind {
            PADDING => {}
            TIME_EXTEND => stamp += wide()?,
            TIME_STAMP => stamp = wide()?,
            _ => {
                stamp += delta;
                let data = rest.get(if kind == 0 { 8 } else { 4 }..size)?.into();
                records.push(Record { stamp, data });
            }
        }
        rest = rest.get(size..)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn deltas_extensions_and_absolute_stamps() {
        let parts: [&[u32]; 4] = [
            &[100, 0, 40, 0],          // The page's stamp and length.
            &[(5 << 5) | 1, 7],        // A record with a delta.
            &[(2 << 5) | 30, 1, 1, 8], // An extended delta, and a record.
            &[(9 << 5) | 31, 0, 1, 9], // An absolute stamp, and a record.
        ];
        let page = Vec::from_iter(parts.concat().into_iter().flat_map(u32::to_le_bytes));
        let mut records = Vec::new();
        super::parse(&page, &mut records).unwrap();
        let seen = Vec::from_iter(records.iter().map(|record| (record.stamp, record.field(0))));
        assert_eq!(seen, [(105, 7), (107 + (1 << 27), 8), (9, 9)]);
        assert_eq!(super::parse(&page[..50], &mut records), None);
    }
}
