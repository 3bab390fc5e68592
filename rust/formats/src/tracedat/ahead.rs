// SPDX-License-Identifier: GPL-2.0

//! Reading a buffer on a second thread, which expands, merges and decodes its events while the caller
//! works on those before them.

use super::graph::{Kind, Layout};
use super::ring::COMMON;
use super::{Event, Item, Loss, TraceDat};
use anyhow::{Context, Result};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

/// A batch is long enough to make up for waking a thread, and all of them together fit in a cache.
const BATCHES: usize = 4;
const BATCH_ITEMS: usize = 4096;
const BATCH_BYTES: usize = 256 << 10;
/// Each thread works on this many events in memory of its own. Copying them all at once takes far less
/// time than waiting for the other core's cache lines one by one.
const PIECE: usize = 256;

#[derive(Clone, Copy)]
struct Decoded {
    stamp: u64,
    kind: Kind,
    common: [u8; COMMON],
    cpu: u32,
    /// How many of [`Batch::bytes`] are its own.
    length: u32,
}

#[derive(Default)]
struct Batch {
    events: Vec<Decoded>,
    /// The whole of each event of [`Kind::Other`].
    bytes: Vec<u8>,
    /// What follows the events.
    loss: Option<Loss>,
    /// The fraction of the buffer that has been read.
    done: f64,
}

impl TraceDat {
    /// Gives `each` every item of a buffer, as [`Self::events_of`] would, together with its kind. Only
    /// an event of [`Kind::Other`] has more than the common fields in its `data`. `progress` gets the
    /// fraction that is done.
    #[inline(always)]
    pub fn for_each_decoded(
        &self,
        buffer: usize,
        mut progress: impl FnMut(f64),
        mut each: impl FnMut(&Item, Kind) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            // These are dropped on an error, which ends the reader too.
            let ((fill, filled), (recycle, empty)) = (mpsc::channel(), mpsc::channel());
            (0..BATCHES).for_each(|_| drop(recycle.send(Batch::default())));
            let reader = thread::Builder::new();
            let reader = reader.spawn_scoped(scope, move || self.fill(buffer, &empty, &fill));
            let reader = reader.context("cannot start a thread")?;
            let mut own = Vec::with_capacity(PIECE);
            for batch in filled {
                let mut bytes = &batch.bytes[..];
                for piece in batch.events.chunks(PIECE) {
                    own.clear();
                    own.extend_from_slice(piece);
                    for event in &own {
                        let data = match event.length {
                            0 => &event.common,
                            length => {
                                let whole;
                                (whole, bytes) = bytes.split_at(length as usize);
                                whole
                            }
                        };
                        let item = Event::new(self, buffer, event.cpu, event.stamp, data);
                        each(&Item::Event(item), event.kind)?;
                    }
                }
                if let Some(loss) = batch.loss {
                    give_loss(&mut each, loss)?;
                }
                progress(batch.done);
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
            batch.loss = None;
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
                let (kind, mut length) = (layout.decode(event.data)?, 0);
                if let Kind::Other = kind {
                    batch.bytes.extend_from_slice(event.data);
                    length = event.data.len() as u32;
                }
                own.push(Decoded {
                    stamp: event.stamp,
                    kind,
                    common: event.data.first_chunk().copied().unwrap_or_default(),
                    cpu: event.cpu,
                    length,
                });
                if own.len() == PIECE {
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

/// Keeps a second copy of `each` out of the loop over events.
#[cold]
#[inline(never)]
fn give_loss(each: &mut dyn FnMut(&Item, Kind) -> Result<()>, loss: Loss) -> Result<()> {
    each(&Item::Loss(loss), Kind::Other)
}
