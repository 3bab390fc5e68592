// SPDX-License-Identifier: GPL-2.0

//! The events of several streams, merged by stamp.

use super::{Cursor, Format, Head, TraceDat};
use anyhow::Result;
use std::{cmp::Reverse, collections::BinaryHeap, mem};

pub enum Item<'a> {
    Event(Event<'a>),
    Loss(Loss),
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    trace: &'a TraceDat,
    /// An index into [`TraceDat::buffers`].
    pub buffer: usize,
    pub cpu: u32,
    pub stamp: u64,
    /// The event's bytes, starting with the common fields.
    pub data: &'a [u8],
}

/// Events that the kernel overwrote. A loss is given straight after the CPU's last event before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    pub buffer: usize,
    pub cpu: u32,
    /// The stamp of the CPU's previous event, or 0.
    pub from: u64,
    pub until: u64,
    /// How many were lost. The kernel stores this only if the page has room for it.
    pub count: Option<u64>,
}

/// What a CPU is running.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Context {
    #[default]
    Task,
    Softirq,
    Hardirq,
    Nmi,
}

impl Context {
    pub fn name(self) -> &'static str {
        ["task", "softirq", "hardirq", "nmi"][self as usize]
    }
}

/// The id of the format of an event, whose bytes start with the common fields.
#[inline]
pub fn id_of(event: &[u8]) -> u16 {
    u16::from_le_bytes([event[0], event[1]])
}

/// The task that was current. Every CPU's idle task is 0.
#[inline(always)]
pub fn pid_of(event: &[u8]) -> u32 {
    u32::from_le_bytes([event[4], event[5], event[6], event[7]])
}

const NMI: u8 = 0x40;
const HARDIRQ: u8 = 0x08;
const SOFTIRQ: u8 = 0x10;
/// The bits of the common flags that [`context_of`] looks at.
pub(super) const CONTEXT_FLAGS: u8 = NMI | HARDIRQ | SOFTIRQ;

#[inline]
pub fn context_of(event: &[u8]) -> Context {
    match event[2] {
        flags if flags & NMI != 0 => Context::Nmi,
        flags if flags & HARDIRQ != 0 => Context::Hardirq,
        flags if flags & SOFTIRQ != 0 => Context::Softirq,
        _ => Context::Task,
    }
}

impl<'a> Event<'a> {
    #[inline(always)]
    pub(super) fn new(
        trace: &'a TraceDat,
        buffer: usize,
        cpu: u32,
        stamp: u64,
        data: &'a [u8],
    ) -> Self {
        Self {
            trace,
            buffer,
            cpu,
            stamp,
            data,
        }
    }

    #[inline]
    pub fn id(&self) -> u16 {
        id_of(self.data)
    }

    #[inline]
    pub fn pid(&self) -> u32 {
        pid_of(self.data)
    }

    #[inline]
    pub fn context(&self) -> Context {
        context_of(self.data)
    }

    pub fn format(&self) -> Option<&'a Format> {
        self.trace.format(self.id())
    }

    /// This looks the field up on every call. Where speed matters, use [`Format::numbers`].
    pub fn number(&self, field: &str) -> Option<u64> {
        self.format()?.field(field).ok()?.number(self.data)
    }

    pub fn text(&self, field: &str) -> Option<String> {
        self.format()?.field(field).ok()?.text(self.data)
    }
}

struct Source<'a> {
    buffer: usize,
    cursor: Cursor<'a>,
    head: Head,
}

/// A stream's own order is always kept. Between streams, equal stamps go by buffer, then by CPU.
pub struct Events<'a> {
    trace: &'a TraceDat,
    sources: Vec<Source<'a>>,
    /// The stamp and index of each source that has a head, except `current`.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    /// The source whose head was given last.
    current: Option<usize>,
    size: u64,
}

impl<'a> Events<'a> {
    pub(super) fn new(trace: &'a TraceDat, buffers: &[usize], cpu: Option<u32>) -> Result<Self> {
        let (mut sources, mut waiting, mut size) = (Vec::new(), BinaryHeap::new(), 0);
        for &buffer in buffers {
            let streams = trace.buffers[buffer].streams.iter();
            for stream in streams.filter(|stream| cpu.is_none_or(|cpu| cpu == stream.cpu)) {
                let mut cursor = Cursor::new(trace, &trace.buffers[buffer], stream)?;
                let head = cursor.advance()?;
                if !matches!(head, Head::End) {
                    waiting.push(Reverse((cursor.stamp, sources.len())));
                }
                size += stream.extent.end - stream.extent.start;
                sources.push(Source {
                    buffer,
                    cursor,
                    head,
                });
            }
        }
        Ok(Self {
            trace,
            sources,
            waiting,
            current: None,
            size,
        })
    }

    /// An item borrows from the reader, so this cannot be an `Iterator`.
    #[allow(clippy::should_implement_trait)]
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Item<'_>>> {
        let mut next = None;
        if let Some(index) = self.current.take() {
            let source = &mut self.sources[index];
            source.head = source.cursor.advance()?;
            if !matches!(source.head, Head::End) {
                let mut own = Reverse((source.cursor.stamp, index));
                if let Some(mut first) = self.waiting.peek_mut().filter(|first| **first > own) {
                    mem::swap(&mut *first, &mut own);
                }
                next = Some(own);
            }
        }
        let Some(Reverse((stamp, index))) = next.or_else(|| self.waiting.pop()) else {
            return Ok(None);
        };
        self.current = Some(index);
        let source = &self.sources[index];
        let (buffer, cpu) = (source.buffer, source.cursor.cpu);
        Ok(Some(match source.head {
            Head::Loss { count, until } => Item::Loss(Loss {
                buffer,
                cpu,
                from: stamp,
                until,
                count,
            }),
            _ => Item::Event(Event::new(
                self.trace,
                buffer,
                cpu,
                stamp,
                source.cursor.payload(),
            )),
        }))
    }

    /// Offers `take` the CPU, stamp and bytes of each event that [`Self::next`] would give, for as long as
    /// they lie in the page of the last item and it takes them. That is much quicker.
    #[inline(always)]
    pub(super) fn next_while(&mut self, mut take: impl FnMut(u32, u64, &[u8]) -> bool) {
        let Some(source) = self.current.map(|index| &mut self.sources[index]) else {
            return;
        };
        let other = self.waiting.peek().map_or(u64::MAX, |first| first.0 .0);
        let cpu = source.cursor.cpu;
        source.cursor.advance_while(
            #[inline(always)]
            |stamp, data| stamp < other && take(cpu, stamp, data),
        );
    }

    /// How many bytes of the streams have been read, and how many they have.
    pub fn progress(&self) -> (u64, u64) {
        let unread = self.sources.iter().map(|source| &source.cursor.unread);
        let unread: u64 = unread.map(|range| range.end - range.start).sum();
        (self.size - unread, self.size)
    }
}
