// SPDX-License-Identifier: GPL-2.0

//! The trace event `pmuclock:sync`, as Documentation/sync-records.md specifies it.

use anyhow::{bail, ensure, Context, Result};
use std::ops::Range;

/// One CPU's count, paired with the kernel's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record {
    pub reason: u8,
    pub flags: u16,
    pub seq: u32,
    pub raw: u64,
    pub offset: u64,
    pub step: u64,
    pub mono: u64,
    pub span: u64,
    pub mono_raw: u64,
    pub kvm_host: u64,
    pub counter: u64,
}

/// The values of [`Record::reason`]. Later modules may add more.
pub mod reason {
    pub const REQUESTED: u8 = 0;
    pub const TICK: u8 = 1;
    pub const SWITCH: u8 = 2;
    pub const IDLE_BEGINS: u8 = 3;
    pub const IDLE_ENDS: u8 = 4;
}

impl Record {
    pub fn is_counting(&self) -> bool {
        self.flags & 1 != 0
    }

    pub fn is_synchronised(&self) -> bool {
        self.flags & 2 != 0
    }

    /// Whether no record was lost between `earlier` and this one.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.seq == earlier.seq.wrapping_add(1)
    }
}

const FIELDS: [&str; 13] = [
    "common_type",
    "format",
    "reason",
    "flags",
    "seq",
    "raw",
    "offset",
    "step",
    "mono",
    "span",
    "mono_raw",
    "kvm_host",
    "counter",
];

/// Where one kernel puts the event's fields.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The event's `common_type`.
    pub id: u16,
    fields: Vec<Range<usize>>,
    size: usize,
}

impl Layout {
    /// Parses the text of `events/pmuclock/sync/format`.
    pub fn parse(format: &str) -> Result<Self> {
        let id = format.lines().find_map(|line| line.strip_prefix("ID: "));
        let id = id.and_then(|id| id.parse().ok());
        let id = id.context("the format of pmuclock:sync has no ID")?;
        let find = |name: &str| {
            let field = format.lines().find_map(|line| field(line, name));
            field.with_context(|| format!("the format of pmuclock:sync has no field `{name}`"))
        };
        let fields: Vec<_> = FIELDS.into_iter().map(find).collect::<Result<_>>()?;
        let size = fields.iter().map(|field| field.end).max().unwrap_or(0);
        Ok(Self { id, fields, size })
    }

    /// Decodes an event's payload, which starts with `common_type`. Gives `None` for other events.
    pub fn decode(&self, event: &[u8]) -> Result<Option<Record>> {
        if event.get(self.fields[0].clone()) != Some(&self.id.to_le_bytes()) {
            return Ok(None);
        }
        ensure!(event.len() >= self.size, "a sync record is cut short");
        let [_, format, reason, flags, seq, raw, offset, step, mono, span, mono_raw, kvm_host, counter] =
            std::array::from_fn(|index| {
                let bytes = &event[self.fields[index].clone()];
                let mut word = [0; 8];
                word[..bytes.len()].copy_from_slice(bytes);
                u64::from_le_bytes(word)
            });
        if format != 1 {
            bail!("the sync records have format {format}: use a later release of pmuclock");
        }
        Ok(Some(Record {
            reason: reason as u8,
            flags: flags as u16,
            seq: seq as u32,
            raw,
            offset,
            step,
            mono,
            span,
            mono_raw,
            kvm_host,
            counter,
        }))
    }
}

/// Reads a line such as `field:u64 raw; offset:16; size:8; signed:0;`, if it is about `name`.
fn field(line: &str, name: &str) -> Option<Range<usize>> {
    let mut parts = line.split(';').map(str::trim);
    let declared = parts.next()?.strip_prefix("field:")?.rsplit(' ').next()?;
    let mut number = |key| parts.next()?.strip_prefix(key)?.parse::<u16>().ok();
    let (offset, size) = (number("offset:")? as usize, number("size:")? as usize);
    (declared == name && size <= 8).then_some(offset..offset + size)
}
