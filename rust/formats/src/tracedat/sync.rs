// SPDX-License-Identifier: GPL-2.0

//! The event `pmuclock:sync`, as it lies in a ring buffer.

use super::{id_of, Field, Format};
use crate::sync::Record;
use anyhow::{bail, Context, Result};

const FIELDS: [&str; 12] = [
    "format", "reason", "flags", "seq", "raw", "offset", "step", "mono", "span", "mono_raw",
    "kvm_host", "counter",
];

/// Where one kernel puts the event's fields.
#[derive(Clone, Debug)]
pub struct SyncLayout {
    id: u16,
    fields: Vec<Field>,
}

impl SyncLayout {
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
