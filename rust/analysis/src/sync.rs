// SPDX-License-Identifier: GPL-2.0

//! The trace event `pmuclock:sync`, as Documentation/sync-records.md specifies it.

use crate::tracedat::{id_of, Field, Format};
use anyhow::{bail, Context, Result};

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

const FIELDS: [&str; 12] = [
    "format", "reason", "flags", "seq", "raw", "offset", "step", "mono", "span", "mono_raw",
    "kvm_host", "counter",
];

/// Where one kernel puts the event's fields.
#[derive(Clone, Debug)]
pub struct Layout {
    id: u16,
    fields: Vec<Field>,
}

impl Layout {
    pub fn of(format: &Format) -> Result<Self> {
        let fields = FIELDS.into_iter().map(|name| format.field(name).cloned());
        Ok(Self {
            id: format.id,
            fields: fields.collect::<Result<_>>()?,
        })
    }

    /// Decodes an event, which starts with the common fields. Gives `None` for other events.
    pub fn decode(&self, event: &[u8]) -> Result<Option<Record>> {
        if id_of(event) != self.id {
            return Ok(None);
        }
        let mut values = [0; FIELDS.len()];
        for (value, field) in values.iter_mut().zip(&self.fields) {
            *value = field.number(event).context("a sync record is cut short")?;
        }
        let [format, reason, flags, seq, raw, offset, step, mono, span, mono_raw, kvm_host, counter] =
            values;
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
