// SPDX-License-Identifier: GPL-2.0

//! Decides which `FINISHED_ROUND` records stay true after conversion.
//!
//! perf sorts records as it reads them. A `FINISHED_ROUND` promises that no record after it is
//! older than any record before the previous `FINISHED_ROUND`, so perf stops holding those back.
//! Estimated times can be in another order than the stamps were, which would break the promise.

/// A round with fewer stamps than this is joined to the next, so that less memory is needed.
const LEAST_STAMPS: u32 = 256;

struct Round {
    /// Where its `FINISHED_ROUND` is.
    position: u64,
    earliest: u64,
    latest: u64,
}

impl Default for Round {
    fn default() -> Self {
        Self {
            position: 0,
            earliest: u64::MAX,
            latest: 0,
        }
    }
}

#[derive(Default)]
pub struct Rounds {
    finished: Vec<Round>,
    current: Round,
    stamps: u32,
}

impl Rounds {
    pub fn stamp(&mut self, ns: u64) {
        self.current.earliest = self.current.earliest.min(ns);
        self.current.latest = self.current.latest.max(ns);
        self.stamps = self.stamps.saturating_add(1);
    }

    pub fn finish(&mut self, position: u64) {
        if self.stamps >= LEAST_STAMPS {
            (self.current.position, self.stamps) = (position, 0);
            self.finished.push(std::mem::take(&mut self.current));
        }
    }

    /// The positions of the `FINISHED_ROUND` records whose promise still holds, in order.
    pub fn kept(mut self) -> Vec<u64> {
        // Each round's `earliest` becomes that of all the rounds after it.
        let mut after = self.current.earliest;
        for round in self.finished.iter_mut().rev() {
            (round.earliest, after) = (after, after.min(round.earliest));
        }
        let (mut kept, mut latest, mut released) = (Vec::new(), 0, 0);
        for round in self.finished {
            latest = round.latest.max(latest);
            if round.earliest >= released {
                kept.push(round.position);
                released = latest;
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_goes_if_a_later_record_is_older_than_what_it_releases() {
        let mut rounds = Rounds::default();
        for (position, times) in (0..).zip([[1, 10], [5, 20], [15, 30], [9, 40], [35, 50]]) {
            let stamps = times.repeat(LEAST_STAMPS as usize);
            stamps.into_iter().for_each(|ns| rounds.stamp(ns));
            rounds.finish(position);
        }
        assert_eq!(rounds.kept(), [0, 3, 4]);
    }
}
