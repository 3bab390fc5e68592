// SPDX-License-Identifier: GPL-2.0

//! Decides which `FINISHED_ROUND` records stay true after conversion.
//!
//! At each, perf releases what is no later than everything before the one before it. Estimated
//! times can cross where the true ones did not, and perf would then take records out of order.

/// A round shorter than this runs on into the next, which bounds the memory needed here.
const LEAST_STAMPS: u32 = 256;

struct Round {
    /// Where its `FINISHED_ROUND` is.
    position: u64,
    earliest: u64,
    latest: u64,
}

impl Round {
    const EMPTY: Self = Self {
        position: 0,
        earliest: u64::MAX,
        latest: 0,
    };
}

pub struct Rounds {
    finished: Vec<Round>,
    current: Round,
    stamps: u32,
}

impl Rounds {
    pub fn new() -> Self {
        Self {
            finished: Vec::new(),
            current: Round::EMPTY,
            stamps: 0,
        }
    }

    pub fn stamp(&mut self, ns: u64) {
        self.current.earliest = self.current.earliest.min(ns);
        self.current.latest = self.current.latest.max(ns);
        self.stamps = self.stamps.saturating_add(1);
    }

    pub fn finish(&mut self, position: u64) {
        if self.stamps >= LEAST_STAMPS {
            self.finished.push(Round {
                position,
                ..self.current
            });
            (self.current, self.stamps) = (Round::EMPTY, 0);
        }
    }

    /// The positions of those to keep, in order.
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
        let mut rounds = Rounds::new();
        for (position, times) in (0..).zip([[1, 10], [5, 20], [15, 30], [9, 40], [35, 50]]) {
            let stamps = times.repeat(LEAST_STAMPS as usize);
            stamps.into_iter().for_each(|ns| rounds.stamp(ns));
            rounds.finish(position);
        }
        assert_eq!(rounds.kept(), [0, 3, 4]);
    }
}
