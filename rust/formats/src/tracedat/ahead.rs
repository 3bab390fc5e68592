// SPDX-License-Identifier: GPL-2.0

//! Reading a buffer on a second thread, which expands, merges and decodes its events while the caller
//! works on those before them.

use super::events::{context_of, pid_of, CONTEXT_FLAGS};
use super::graph::{Kind, Layout};
use super::ring::COMMON;
use super::{Event, Item, Loss, TraceDat};
use anyhow::{Context, Result};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{iter, thread};

/// A batch is long enough to make up for waking a thread, and all of them together fit in a cache.
const BATCHES: usize = 4;
const BATCH_ITEMS: usize = 4096;
const BATCH_BYTES: usize = 256 << 10;
/// Each thread works on this many events in memory of its own. Copying them all at once takes far less
/// time than waiting for the other core's cache lines one by one.
const PIECE: usize = 256;

#[derive(Clone, Copy)]
pub struct Decoded {
    pub stamp: u64,
    pub kind: Kind,
    pub cpu: u32,
    common: [u8; COMMON],
    /// For [`Kind::Other`], the index of its end in [`Batch::ends`].
    other: u32,
}

impl Decoded {
    #[inline(always)]
    fn new(cpu: u32, stamp: u64, data: &[u8], kind: Kind, other: u32) -> Self {
        Self {
            stamp,
            kind,
            cpu,
            common: data.first_chunk().copied().unwrap_or_default(),
            other,
        }
    }

    #[inline(always)]
    pub fn pid(&self) -> u32 {
        pid_of(&self.common)
    }

    #[inline(always)]
    pub fn context(&self) -> super::Context {
        context_of(&self.common)
    }

    /// Whether the two have the same CPU, the same task, and the same flags for their context.
    #[inline(always)]
    pub fn is_like(&self, other: &Self) -> bool {
        const BITS: u64 = u64::from_le_bytes([0, 0, CONTEXT_FLAGS, 0, !0, !0, !0, !0]);
        let changes = u64::from_le_bytes(self.common) ^ u64::from_le_bytes(other.common);
        self.cpu == other.cpu && changes & BITS == 0
    }
}

/// Consecutive events of one buffer.
#[derive(Default)]
pub struct Batch {
    buffer: usize,
    events: Vec<Decoded>,
    /// The whole of each event of [`Kind::Other`], and the offsets between them.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// What follows the events.
    pub loss: Option<Loss>,
    /// The fraction of the buffer that has been read.
    pub done: f64,
}

impl Batch {
    /// Gives `each` all the events, some at a time.
    pub fn for_each_piece(&self, mut each: impl FnMut(&[Decoded]) -> Result<()>) -> Result<()> {
        let mut own = Vec::with_capacity(PIECE);
        self.events.chunks(PIECE).try_for_each(|piece| {
            piece.clone_into(&mut own);
            each(&own)
        })
    }

    /// One of its events. Only that of [`Kind::Other`] has more than the common fields.
    #[inline]
    pub fn item<'a>(&'a self, trace: &'a TraceDat, event: &'a Decoded) -> Item<'a> {
        let data = match event.other as usize {
            0 => &event.common,
            index => &self.bytes[self.ends[index - 1]..self.ends[index]],
        };
        Item::Event(Event::new(trace, self.buffer, event.cpu, event.stamp, data))
    }
}

impl TraceDat {
    /// Gives `each` all of a buffer, in the order of [`Self::events_of`].
    pub fn for_each_batch(
        &self,
        buffer: usize,
        mut each: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            // These are dropped on an error, which ends the reader too.
            let ((fill, filled), (recycle, empty)) = (mpsc::channel(), mpsc::channel());
            (0..BATCHES).for_each(|_| drop(recycle.send(Batch::default())));
            let reader = thread::Builder::new();
            let reader = reader.spawn_scoped(scope, move || self.fill(buffer, &empty, &fill));
            let reader = reader.context("cannot start a thread")?;
            for batch in filled {
                each(&batch)?;
                // The reader has gone if this was the last.
                let _ = recycle.send(batch);
            }
            reader
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn fill(&self, buffer: usize, empty: &Receiver<Batch>, filled: &Sender<Batch>) -> Result<()> {
        let layout = Layout::of(|system, name| self.format_named(system, name))?;
        let (mut events, mut is_at_end) = (self.events_of(&[buffer])?, false);
        let mut own = Vec::with_capacity(PIECE);
        for mut batch in empty {
            batch.events.clear();
            batch.bytes.clear();
            batch.ends.splice(.., [0]);
            (batch.buffer, batch.loss) = (buffer, None);
            while batch.events.len() < BATCH_ITEMS && batch.bytes.len() < BATCH_BYTES {
                let event = match events.next()? {
                    Some(Item::Event(event)) => event,
                    Some(Item::Loss(loss)) => {
                        batch.loss = Some(loss);
                        break;
                    }
                    None => {
                        is_at_end = true;
                        break;
                    }
                };
                let (kind, mut other) = (layout.decode(event.data)?, 0);
                if let Kind::Other = kind {
                    other = batch.ends.len() as u32;
                    batch.bytes.extend_from_slice(event.data);
                    batch.ends.push(batch.bytes.len());
                }
                own.push(Decoded::new(
                    event.cpu,
                    event.stamp,
                    event.data,
                    kind,
                    other,
                ));
                events.next_while(
                    #[inline(always)]
                    |cpu, stamp, data| {
                        layout.with_call(
                            data,
                            #[inline(always)]
                            |kind| {
                                let event = || Decoded::new(cpu, stamp, data, kind, 0);
                                // Unlike `push`, this has it made in its place, and not copied there.
                                own.extend(iter::once_with(event));
                            },
                        )
                    },
                );
                if own.len() >= PIECE / 2 {
                    batch.events.append(&mut own);
                }
            }
            batch.events.append(&mut own);
            let (done, size) = events.progress();
            batch.done = done as f64 / size as f64;
            if filled.send(batch).is_err() || is_at_end {
                break;
            }
        }
        Ok(())
    }
}
