// SPDX-License-Identifier: GPL-2.0

//! The event `pmuclock:sync`, as it lies in a ring buffer.

use super::format::Numbers;
use super::Format;
use crate::sync::Record;
use anyhow::{ensure, Result};

/// Where one kernel puts the event's fields.
#[derive(Clone, Debug)]
pub struct SyncLayout {
    head: Numbers<4>,
    words: Numbers<{ Record::WORDS.len() }>,
}

impl SyncLayout {
    pub fn of(format: &Format) -> Result<Self> {
        Ok(Self {
            head: format.numbers(&["format", "reason", "flags", "seq"])?,
            words: format.numbers(Record::WORDS)?,
        })
    }

    /// Decodes an event, which starts with the common fields. Gives `None` for other events.
    pub fn decode(&self, event: &[u8]) -> Result<Option<Record>> {
        let Some([format, reason, flags, seq]) = self.head.read(event)? else {
            return Ok(None);
        };
        ensure!(
            format == 1,
            "the sync records have format {format}: use a later release of pmuclock"
        );
        let record = |words| Record::new(reason as u8, flags as u16, seq as u32, words);
        Ok(self
            .words
            .read(event)?
            .map(IntoIterator::into_iter)
            .map(record))
    }
}
