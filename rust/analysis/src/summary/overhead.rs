// SPDX-License-Identifier: GPL-2.0

//! Measures the tracer's own cost, from the recording itself.
//!
//! The kernel is full of functions that do next to nothing, and of calls that follow one another
//! at once. What the cheapest of each typically take is therefore the tracer's.
//!
//! A lone figure may be lower still: an interrupt inside the tracer splits a gap, and a function
//! that pauses the counter hides a part of its own.

use crate::calls::Call;

/// How many of a function's latest calls are looked at, and how many it needs to be typical.
const SAMPLES: usize = 31;
const ENOUGH: usize = 5;
/// How many functions must agree on a figure, and to within what part of it.
const WITNESSES: usize = 3;
const TOLERANCE: u64 = 32;

/// Cycles for each traced call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overhead {
    /// Between the call's own two stamps.
    pub inside: u64,
    /// Before and after them, which its caller is charged.
    pub outside: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Samples {
    leaves: Latest,
    gaps: Latest,
}

impl Samples {
    #[inline]
    pub fn add(&mut self, call: &Call) {
        if call.total.interrupts == 0 && call.children == 0 {
            self.leaves.add(call.self_cycles);
        }
        if let Some(gap) = call.gap {
            self.gaps.add(gap);
        }
    }
}

impl Overhead {
    pub(super) fn measure<'a>(all: impl Iterator<Item = &'a Samples> + Clone) -> Option<Self> {
        Some(Self {
            inside: floor(all.clone().filter_map(|s| s.leaves.median()))?,
            outside: floor(all.filter_map(|s| s.gaps.median()))?,
        })
    }
}

/// The least of the medians that others bear out, or the least of all if none is.
fn floor(medians: impl Iterator<Item = u64>) -> Option<u64> {
    let mut medians = Vec::from_iter(medians);
    medians.sort_unstable();
    let agree = |run: &&[u64]| run[WITNESSES - 1] - run[0] <= run[0] / TOLERANCE;
    let run = medians.windows(WITNESSES).find(agree);
    run.unwrap_or(&medians).first().copied()
}

#[derive(Clone, Debug, Default)]
struct Latest {
    values: [u32; SAMPLES],
    count: usize,
}

impl Latest {
    #[inline]
    fn add(&mut self, cycles: u64) {
        self.values[self.count % SAMPLES] = cycles.try_into().unwrap_or(u32::MAX);
        self.count += 1;
    }

    fn median(&self) -> Option<u64> {
        let (mut values, count) = (self.values, self.count.min(SAMPLES));
        (count >= ENOUGH).then(|| (*values[..count].select_nth_unstable(count / 2).1).into())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_lone_low_figure_is_not_the_overhead() {
        let floor = |medians: &[u64]| super::floor(medians.iter().copied());
        assert_eq!(floor(&[849, 746, 848, 2000, 12, 850]), Some(848));
        assert_eq!(floor(&[2000, 848]), Some(848));
        assert_eq!(floor(&[]), None);
    }
}
