// SPDX-License-Identifier: GPL-2.0

//! Percentiles in bounded memory.

use std::iter;

/// Up to this many values are kept as they are.
const EXACT: usize = 512;
/// Beyond that, values are counted in buckets, of which each power of two has `1 << BITS`.
const BITS: u32 = 7;

/// A percentile is exact for few values, and otherwise within 0.4%.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// The values not yet in a bucket. Counting many at once is much faster than one at a time.
    values: Vec<u64>,
    /// The counts of the buckets from that of `min` on.
    buckets: Vec<u64>,
    /// The least and the greatest value in the buckets.
    min: u64,
    max: u64,
}

impl Distribution {
    #[inline(always)]
    pub fn add(&mut self, value: u64) {
        if self.values.len() == EXACT {
            self.count_values();
        }
        self.values.push(value);
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The least and the greatest value, or 0 if there is none.
    pub fn range(&self) -> (u64, u64) {
        let first = self.values.first().copied().unwrap_or(0);
        let start = match self.buckets.is_empty() {
            true => (first, first),
            false => (self.min, self.max),
        };
        let widen = |(min, max): (u64, u64), &value: &u64| (min.min(value), max.max(value));
        self.values.iter().fold(start, widen)
    }

    #[inline(never)]
    fn count_values(&mut self) {
        let (min, max) = self.range();
        let first = bucket(min);
        if !self.buckets.is_empty() {
            self.buckets
                .splice(..0, iter::repeat_n(0, bucket(self.min) - first));
        }
        self.buckets.resize(bucket(max) + 1 - first, 0);
        (self.min, self.max) = (min, max);
        for value in self.values.drain(..) {
            self.buckets[bucket(value) - first] += 1;
        }
    }

    /// The least value that `percent` of all do not exceed, or 0 if there is none.
    pub fn percentile(&self, percent: u64) -> u64 {
        let count = self.values.len() as u64 + self.buckets.iter().sum::<u64>();
        let (mut rank, mut all) = ((count * percent).div_ceil(100).max(1), self.clone());
        if self.buckets.is_empty() && !self.is_empty() {
            return *all.values.select_nth_unstable(rank as usize - 1).1;
        }
        all.count_values();
        for (index, &count) in (bucket(all.min)..).zip(&all.buckets) {
            if rank <= count {
                return middle(index).clamp(all.min, all.max);
            }
            rank -= count;
        }
        all.max
    }
}

#[inline]
fn bucket(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(BITS);
    ((shift as usize) << BITS) + (value >> shift) as usize
}

fn middle(bucket: usize) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1);
    (((bucket - (shift << BITS)) as u64) << shift) + ((1 << shift) >> 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_as_close_as_promised() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 2, 100, EXACT, EXACT + 1, 20_000] {
            let mut values = Vec::from_iter((0..count).map(|_| random.u64(..) >> random.u8(..64)));
            let mut distribution = Distribution::default();
            values.iter().for_each(|&value| distribution.add(value));
            values.sort_unstable();
            assert_eq!(distribution.range(), (values[0], values[count - 1]));
            for percent in 1..=100 {
                let truth = values[(count * percent).div_ceil(100) - 1];
                let error = distribution.percentile(percent as u64).abs_diff(truth);
                assert!(error <= if count > EXACT { truth / 250 } else { 0 });
            }
        }
    }
}
