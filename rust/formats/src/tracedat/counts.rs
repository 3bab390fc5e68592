// SPDX-License-Identifier: GPL-2.0

//! The counts of `record --count`, as Documentation/counts.md specifies them.
//!
//! They have a buffer of their own, in which each page is one event `pmuclock:counts` that the
//! recorder made. So other tools read the file as usual, and `trace-cmd convert` keeps the counts.

use super::{bytes::number, Events, Item, TraceDat};
use anyhow::{ensure, Context, Result};
use pmuclock_core::counts::MAX_EVENTS;

/// Each event's count on one CPU. Those that the recording did not count are zero.
pub type Counts = [u64; MAX_EVENTS];
/// A stamp, and the counts that were read with it.
pub type Reading = (u64, Counts);

/// The end of the buffer's name.
pub const SUFFIX: &str = "-counts";
const VERSION: u8 = 1;
/// The kernel numbers its own events from 1 upwards, and has far fewer than this.
const ID: u16 = u16::MAX;
/// Where the event starts in its page, and where the readings start in the event.
const EVENT_AT: usize = 24;
const READINGS_AT: usize = 12;
/// The most bytes that one reading can take.
const LONGEST: usize = 10 * (1 + MAX_EVENTS);

const DAMAGED: &str = "its counts are damaged: copy or record it again";

/// The event's `format` file.
pub fn format() -> Vec<u8> {
    let fields = [
        ("unsigned short common_type", 0, 2),
        ("unsigned char common_flags", 2, 1),
        ("unsigned char common_preempt_count", 3, 1),
        ("int common_pid", 4, 4),
        ("u8 format", 8, 1),
        ("u8 events", 9, 1),
        ("u16 readings", 10, 2),
        ("u8 data[]", READINGS_AT, 0),
    ];
    let lines = fields.map(|(field, offset, size)| {
        format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
    });
    let (common, own) = (lines[..4].concat(), lines[4..].concat());
    let print = r#"print fmt: "%u readings of %u events", REC->readings, REC->events"#;
    format!("name: counts\nID: {ID}\nformat:\n{common}\n{own}\n{print}\n").into()
}

/// Makes whole pages of one CPU's readings of so many `events`. They must be in order of stamp.
pub fn pages(mut readings: &[Reading], events: usize, page_size: usize) -> Vec<u8> {
    let mut pages = Vec::new();
    while let Some(&(first, _)) = readings.first() {
        let mut event = [
            &ID.to_le_bytes()[..],
            &[0; 6],
            &[VERSION, events as u8, 0, 0],
        ]
        .concat();
        let (mut previous, mut taken) = (Reading::default(), 0u16);
        while let Some((&(stamp, counts), rest)) = readings.split_first() {
            if EVENT_AT + event.len() + LONGEST > page_size || taken == u16::MAX {
                break;
            }
            push_number(&mut event, stamp.wrapping_sub(previous.0));
            for (count, before) in counts.iter().zip(previous.1).take(events) {
                push_number(&mut event, count.wrapping_sub(before));
            }
            (previous, readings, taken) = ((stamp, counts), rest, taken + 1);
        }
        event[10..READINGS_AT].copy_from_slice(&taken.to_le_bytes());
        // The page's header has its stamp and the size of its contents. A long event's header is a
        // zero word and then its size, which includes the size's own word.
        let (start, size) = (pages.len(), event.len().next_multiple_of(4) as u64);
        let header = [first, 8 + size, (4 + size) << 32];
        pages.extend(header.map(u64::to_le_bytes).as_flattened());
        pages.extend(event);
        pages.resize(start + page_size, 0);
    }
    pages
}

/// Writes a number in LEB128.
fn push_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn take_number(bytes: &mut &[u8]) -> Result<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80);
    let own;
    (own, *bytes) = bytes.split_at(last.context(DAMAGED)? + 1);
    let digits = own.iter().rev().map(|&byte| u64::from(byte & 0x7f));
    Ok(digits.fold(0, |number, digit| (number << 7) | digit))
}

/// Finds the counts that go with one CPU's stamps.
pub struct Readings<'a> {
    pages: Events<'a>,
    events: usize,
    /// What is left of the present page, with the next reading last.
    ahead: Vec<Reading>,
}

impl TraceDat {
    /// The names of the events that `record --count` counted, as they stand in a report's columns.
    pub fn counted(&self) -> &[String] {
        self.note.as_ref().map_or(&[], |note| &note.counted)
    }

    pub fn readings(&self, cpu: u32) -> Result<Readings<'_>> {
        let buffer = self.buffers.iter().position(|it| it.has_role(SUFFIX));
        let buffer = buffer.context("the buffer with its counts is missing: record it again")?;
        Ok(Readings {
            pages: self.events_on(buffer, cpu)?,
            events: self.counted().len(),
            ahead: Vec::new(),
        })
    }
}

impl Readings<'_> {
    /// The counts that were read with exactly this stamp, if the recording has them. The stamps must
    /// be asked for in order.
    pub fn at(&mut self, stamp: u64) -> Result<Option<Counts>> {
        loop {
            match self.ahead.last() {
                Some(&(next, counts)) if next >= stamp => {
                    return Ok((next == stamp).then_some(counts))
                }
                Some(_) => drop(self.ahead.pop()),
                None => match self.pages.next()? {
                    Some(Item::Event(event)) => self.ahead = unpack(event.data, self.events)?,
                    Some(Item::Loss(_)) => {}
                    None => return Ok(None),
                },
            }
        }
    }
}

fn unpack(event: &[u8], events: usize) -> Result<Vec<Reading>> {
    let (head, mut data) = event.split_at_checked(READINGS_AT).context(DAMAGED)?;
    let version = head[8];
    ensure!(
        version == VERSION,
        "its counts have version {version}: use a later release of pmuclock"
    );
    ensure!(usize::from(head[9]) == events, DAMAGED);
    let (mut readings, (mut stamp, mut counts)) = (Vec::new(), Reading::default());
    for _ in 0..number(&head[10..]) {
        stamp = stamp.wrapping_add(take_number(&mut data)?);
        for count in counts.iter_mut().take(events) {
            *count = count.wrapping_add(take_number(&mut data)?);
        }
        readings.push((stamp, counts));
    }
    readings.reverse();
    Ok(readings)
}

/// Whether an event may have this name in a report, where it follows `self_` and `total_`. Some
/// names would make a column that has another meaning.
pub fn is_fit_name(name: &str) -> bool {
    let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_');
    (1..=100).contains(&name.len())
        && name.chars().all(is_plain)
        && !matches!(name, "ipc" | "change" | "ns")
        && !name.starts_with("error_")
}
