// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counting further events beside a clock, through `/proc/pmuclock/counts`, as
//! Documentation/count-rings.md specifies it.
//!
//! A recorder names the events in a [`Request`], and maps a ring for each CPU. Every read of the
//! clock in its trace buffer then appends a *record* to that CPU's ring: the stamp, followed by each
//! event's count. A record whose stamp is zero is free. The module fills free records in order, and
//! the [`Reader`] frees them in order, so the two share no index.

use super::clocks::ClockId;
use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

/// The version of the request and of the rings. The module refuses any other.
pub const VERSION: u64 = 1;
/// The most events that can be counted beside a clock.
pub const MAX_EVENTS: usize = 4;
/// The most memory that the rings of all CPUs may take together.
pub const MAX_BYTES: usize = 1 << 30;
/// Follows a clock's name in a write to `trace_clock`, to select the reads that fill the rings.
pub const SUFFIX: &str = "+counts";

/// The ioctl that takes [`Request::to_words`]: `_IOW(0xdc, 8, u64[24])`. It returns the number of
/// rings, which lie one after another in the file, in the order of the CPUs' numbers.
pub const IOCTL_START: u32 = 0x40c0_dc08;

const HEADER_WORDS: usize = 4;
const EVENT_WORDS: usize = 5;
/// The length of a request, in words.
pub const REQUEST_WORDS: usize = HEADER_WORDS + MAX_EVENTS * EVENT_WORDS;

const EXCLUDE_USER: u64 = 1 << 0;
const EXCLUDE_KERNEL: u64 = 1 << 1;

/// A hardware event, in the terms of `struct perf_event_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The attribute `type`.
    pub kind: u32,
    /// The attributes `config`, `config1` and `config2`.
    pub config: [u64; 3],
    /// Whether to leave out what happens in user space.
    pub exclude_user: bool,
    /// Whether to leave out what happens in the kernel.
    pub exclude_kernel: bool,
}

/// What a recorder asks to have counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    clock: ClockId,
    ring_bytes: usize,
    count: usize,
    events: [Event; MAX_EVENTS],
}

impl Request {
    /// Gives `None` unless the clock is one that steps, there are from one to [`MAX_EVENTS`] events,
    /// and `ring_bytes` is a multiple of 64 KiB that is within [`MAX_BYTES`].
    pub fn new(clock: ClockId, ring_bytes: usize, events: &[Event]) -> Option<Self> {
        let mut this = Self {
            clock,
            ring_bytes,
            count: events.len(),
            events: Default::default(),
        };
        let places = this.events.get_mut(..events.len())?;
        places.copy_from_slice(events);
        let fits = (1..=MAX_BYTES).contains(&ring_bytes) && ring_bytes % (64 << 10) == 0;
        (fits && clock.has_steps() && !events.is_empty()).then_some(this)
    }

    /// The clock whose stamps the records have.
    pub fn clock(&self) -> ClockId {
        self.clock
    }

    /// The size of each CPU's ring.
    pub fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    /// The events, in the order of their counts in a record.
    pub fn events(&self) -> &[Event] {
        &self.events[..self.count]
    }

    /// How many words of a ring are used. The rest are too few for a record.
    pub fn ring_words(&self) -> usize {
        let words = self.ring_bytes / size_of::<u64>();
        words - words % (1 + self.count)
    }

    /// The argument of [`IOCTL_START`].
    pub fn to_words(self) -> [u64; REQUEST_WORDS] {
        let mut words = [0; REQUEST_WORDS];
        let (header, events) = words.split_at_mut(HEADER_WORDS);
        let (bytes, count) = (self.ring_bytes as u64, self.count as u64);
        header.copy_from_slice(&[VERSION, self.clock as u64, bytes, count]);
        for (words, event) in events.chunks_exact_mut(EVENT_WORDS).zip(self.events) {
            let [config, config1, config2] = event.config;
            let flags = (u64::from(event.exclude_user) * EXCLUDE_USER)
                | (u64::from(event.exclude_kernel) * EXCLUDE_KERNEL);
            words.copy_from_slice(&[event.kind.into(), config, config1, config2, flags]);
        }
        words
    }

    /// Reads what [`Self::to_words`] wrote, and refuses anything else.
    pub fn from_words(words: &[u64; REQUEST_WORDS]) -> Option<Self> {
        let [_, clock, ring_bytes, count, ref rest @ ..] = *words;
        let mut events = [Event::default(); MAX_EVENTS];
        for (event, words) in events.iter_mut().zip(rest.chunks_exact(EVENT_WORDS)) {
            let [kind, config, config1, config2, flags] = words.try_into().ok()?;
            *event = Event {
                kind: kind as u32,
                config: [config, config1, config2],
                exclude_user: flags & EXCLUDE_USER != 0,
                exclude_kernel: flags & EXCLUDE_KERNEL != 0,
            };
        }
        let clock = ClockId::from_minor(clock as usize)?;
        let this = Self::new(clock, ring_bytes as usize, events.get(..count as usize)?)?;
        (this.to_words() == *words).then_some(this)
    }
}

/// Takes the records out of one CPU's ring.
pub struct Reader<'a> {
    ring: &'a [AtomicU64],
    record_words: usize,
    next: usize,
    counts: [u64; MAX_EVENTS],
}

impl<'a> Reader<'a> {
    /// `rings` is the whole mapping. Gives `None` if it has no ring for this CPU.
    pub fn new(request: &Request, rings: &'a [AtomicU64], cpu: usize) -> Option<Self> {
        let start = cpu.checked_mul(request.ring_bytes / size_of::<u64>())?;
        Some(Self {
            ring: rings.get(start..)?.get(..request.ring_words())?,
            record_words: 1 + request.count,
            next: 0,
            counts: [0; MAX_EVENTS],
        })
    }

    /// Frees the oldest record, if there is one, and gives its stamp and counts. The counts never
    /// decrease, and zeroes stand for the events that were not asked for.
    #[inline]
    pub fn take(&mut self) -> Option<(u64, [u64; MAX_EVENTS])> {
        let (first, rest) = self.ring[self.next..][..self.record_words].split_first()?;
        let stamp = Some(first.load(Acquire)).filter(|&stamp| stamp != 0)?;
        for (count, word) in self.counts.iter_mut().zip(rest) {
            // A count that was read while perf was serving its counter can be too low.
            *count = word.load(Relaxed).max(*count);
        }
        first.store(0, Release);
        self.next += self.record_words;
        if self.next == self.ring.len() {
            self.next = 0;
        }
        Some((stamp, self.counts))
    }
}
