// SPDX-License-Identifier: GPL-2.0

//! What `pmuclock record` says about a recording. It is a marker in the buffer of sync records,
//! so every reader of trace.dat shows it as one, and `trace-cmd convert` keeps it.

use super::{Item, TraceDat};
use crate::origin::Origin;
use anyhow::{ensure, Context, Result};
use std::{fmt, ops::Range};

const KEY: &str = "pmuclock-recording: ";

/// It is written when the recording starts, and again when it ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Note {
    pub origin: Origin,
    pub clock: String,
    pub flight_recorder: bool,
    /// The clock that something else selected meanwhile.
    pub switched_to: Option<String>,
    /// Where that clock's stamps lie, if it counts nanoseconds.
    pub switched_stamps: Option<Range<u64>>,
    /// Whether this is the note of the end.
    pub complete: bool,
}

impl Note {
    /// The last note in `buffer`.
    pub(super) fn find(trace: &TraceDat, buffer: usize) -> Result<Option<Self>> {
        let Some(marker) = trace.format_named("ftrace", "print") else {
            return Ok(None);
        };
        let (mut events, mut found) = (trace.events_of(&[buffer])?, None::<Self>);
        while let Some(item) = events.next()? {
            let text = match item {
                Item::Event(event) if event.id() == marker.id => event.text("buf"),
                _ => None,
            };
            if let Some(text) = text.filter(|text| text.starts_with(KEY)) {
                // Raw stamps do not order the notes of two CPUs.
                if !found.as_ref().is_some_and(|note| note.complete) {
                    found = Some(Self::parse(&text)?);
                }
            }
        }
        Ok(found)
    }

    fn parse(text: &str) -> Result<Self> {
        let get = |key| text.lines().find_map(|line| line.strip_prefix(key));
        ensure!(
            get(KEY) == Some("1"),
            "it was recorded by a later release of pmuclock: use that one"
        );
        let range = |text: &str| {
            let (start, end) = text.split_once(' ')?;
            Some(start.parse().ok()?..end.parse().ok()?)
        };
        Ok(Self {
            origin: Origin::parse(text)?,
            clock: get("clock: ").context("its note names no clock")?.into(),
            flight_recorder: get("flight_recorder: ") == Some("true"),
            switched_to: get("switched_to: ").map(Into::into),
            switched_stamps: get("switched_stamps: ").and_then(range),
            complete: get("complete: ") == Some("true"),
        })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{KEY}1")?;
        writeln!(f, "clock: {}", self.clock)?;
        writeln!(f, "flight_recorder: {}", self.flight_recorder)?;
        if let Some(clock) = &self.switched_to {
            writeln!(f, "switched_to: {clock}")?;
        }
        if let Some(Range { start, end }) = self.switched_stamps {
            writeln!(f, "switched_stamps: {start} {end}")?;
        }
        writeln!(f, "complete: {}", self.complete)?;
        self.origin.fmt(f)
    }
}
