// SPDX-License-Identifier: GPL-2.0

//! Percentiles in bounded memory.

/// Up to this many values are kept as they are.
const EXACT: usize = 512;
/// Beyond that, each power of two has this many bits' worth of buckets.
const BITS: u32 = 7;

/// A percentile is exact for few values, and otherwise within 0.4%.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    values: Vec<u64>,
    /// The counts of the buckets from `first` on.
    buckets: Vec<u64>,
    first: usize,
    count: u64,
    pub min: u64,
    pub max: u64,
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.min = if self.count == 0 {
            value
        } else {
            self.min.min(value)
        };
        self.max = self.max.max(value);
        self.count += 1;
        if self.count <= EXACT as u64 {
            return self.values.push(value);
        }
        let index = bucket(value);
        match self.buckets.get_mut(index.wrapping_sub(self.first)) {
            Some(count) => *count += 1,
            None => self.widen(index),
        }
    }

    /// Makes room for every value so far, and counts one in `index`.
    #[cold]
    fn widen(&mut self, index: usize) {
        let first = bucket(self.min);
        let mut buckets = vec![0; bucket(self.max) + 1 - first];
        for (old, &count) in (self.first..).zip(&self.buckets) {
            buckets[old - first] = count;
        }
        for value in std::mem::take(&mut self.values) {
            buckets[bucket(value) - first] += 1;
        }
        buckets[index - first] += 1;
        (self.first, self.buckets) = (first, buckets);
    }

    /// The least value that `percent` of all do not exceed.
    pub fn percentile(&self, percent: u64) -> u64 {
        let mut rank = (self.count * percent).div_ceil(100).max(1);
        if !self.values.is_empty() {
            return *self.values.clone().select_nth_unstable(rank as usize - 1).1;
        }
        for (index, &count) in (self.first..).zip(&self.buckets) {
            if rank <= count {
                return middle(index).clamp(self.min, self.max);
            }
            rank -= count;
        }
        self.max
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
            assert_eq!(
                [distribution.min, distribution.max],
                [values[0], values[count - 1]]
            );
            for percent in 1..=100 {
                let truth = values[(count * percent).div_ceil(100) - 1];
                let error = distribution.percentile(percent as u64).abs_diff(truth);
                assert!(error <= if count > EXACT { truth / 250 } else { 0 });
            }
        }
    }
}
