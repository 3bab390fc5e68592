// SPDX-License-Identifier: GPL-2.0

//! The event `pmuclock:sync`, as it lies in a ring buffer.

use super::format::Numbers;
use super::Format;
use crate::sync::{Record, FIRST_WORDS};
use anyhow::{ensure, Result};

/// Where one kernel puts the event's fields.
#[derive(Clone, Debug)]
pub struct SyncLayout {
    head: Numbers<4>,
    first: Numbers<FIRST_WORDS>,
    later: Option<Numbers<{ Record::WORDS.len() - FIRST_WORDS }>>,
}

impl SyncLayout {
    pub fn of(format: &Format) -> Result<Self> {
        let (first, later) = Record::WORDS.split_at(FIRST_WORDS);
        Ok(Self {
            head: format.numbers(&["format", "reason", "flags", "seq"])?,
            first: format.numbers(first)?,
            later: format.numbers(later).ok(),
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
        let later = match &self.later {
            Some(later) => later.read(event)?,
            None => None,
        };
        let first = self.first.read(event)?.unwrap_or_default();
        let words = first.into_iter().chain(later.unwrap_or_default());
        Ok(Some(Record::new(
            reason as u8,
            flags as u16,
            seq as u32,
            words,
        )))
    }
}
