// SPDX-License-Identifier: GPL-2.0

//! A hash table that is keyed by address, and that needs no lock.

use super::cpu::PreemptOff;
use super::rcu::RcuCell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;

const BUCKET_BITS: u32 = 12;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// A value in an [`RcuTable`].
pub(crate) trait Keyed: Send + Sync {
    /// Several values may have the same key.
    fn key(&self) -> usize;
}

/// For statics, as [`RcuCell`] is. A value lies in one of the `reach` buckets that start at the hash
/// of its key.
pub(crate) struct RcuTable<T> {
    reach: AtomicUsize,
    buckets: [RcuCell<T>; BUCKETS],
}

/// The bucket at `distance` from the hash of `key`.
#[inline(always)]
fn bucket(key: usize, distance: usize) -> usize {
    const GOLDEN_RATIO: usize = 0x61c8_8646_80b5_83eb;
    (key.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - BUCKET_BITS)).wrapping_add(distance) % BUCKETS
}

impl<T: Keyed> RcuTable<T> {
    pub(crate) const fn new() -> Self {
        Self {
            reach: AtomicUsize::new(0),
            buckets: [const { RcuCell::new() }; BUCKETS],
        }
    }

    /// Whether nothing has been added since the last reset.
    #[inline(always)]
    pub(crate) fn is_unused(&self) -> bool {
        self.reach.load(Relaxed) == 0
    }

    /// The values with this key.
    #[inline(always)]
    pub(crate) fn get<'a>(
        &'a self,
        key: usize,
        here: &'a PreemptOff,
    ) -> impl Iterator<Item = &'a T> {
        (0..self.reach.load(Relaxed))
            .filter_map(move |distance| self.buckets[bucket(key, distance)].get(here))
            .filter(move |value| value.key() == key)
    }

    /// Adds a value, and returns its place.
    pub(crate) fn insert(&self, value: T) -> Result<usize> {
        let key = value.key();
        let mut value = KBox::new(value, GFP_KERNEL)?;
        for distance in 0..BUCKETS {
            self.reach.fetch_max(distance + 1, Relaxed);
            match self.buckets[bucket(key, distance)].fill(value) {
                Ok(()) => return Ok(bucket(key, distance)),
                Err(unplaced) => value = unplaced,
            }
        }
        Err(ENOSPC)
    }

    /// Drops the value at `place`, if there is one, and sleeps until no reader has it.
    pub(crate) fn remove(&self, place: usize) {
        self.buckets.get(place).and_then(RcuCell::take);
    }

    /// Makes look-ups short again. It would hide values, so the caller must know that the table is
    /// empty and that nothing is being added.
    pub(crate) fn reset(&self) {
        self.reach.store(0, Relaxed);
    }
}
