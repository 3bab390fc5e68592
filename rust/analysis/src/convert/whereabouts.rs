// SPDX-License-Identifier: GPL-2.0

//! Finds the CPU on which a thread read `pmu_cycles`.
//!
//! A stamp means nothing without its CPU, and a jitdump gives only the thread. But a thread never
//! sees the clock decrease, so its stamp falls in one place among its own records in the profile.

use anyhow::Result;
use pmuclock_formats::jitdump::Placement;
use pmuclock_formats::perf::Profile;
use std::collections::HashMap;

/// A record of the profile that shows a thread on a CPU.
#[derive(Clone, Copy)]
struct Sighting {
    stamp: u64,
    cpu: u32,
    switches_out: Option<bool>,
}

/// A stamp whose CPU is wanted, with its thread's nearest records on each side.
#[derive(Default)]
struct Question {
    stamp: u64,
    before: Option<Sighting>,
    after: Option<Sighting>,
}

#[derive(Debug, PartialEq)]
pub enum Place {
    Cpu(u32),
    BeforeRecording,
    AfterRecording,
    /// The thread is not in the profile at all.
    Unseen,
    /// The records around the stamp were lost, or are on CPUs that were not recorded.
    Unknown,
}

/// Each thread's questions, in order of stamp.
pub struct Whereabouts(HashMap<u32, Vec<Question>>);

impl Whereabouts {
    pub fn find(profile: &Profile, placements: impl Iterator<Item = Placement>) -> Result<Self> {
        let mut threads = Self::new(placements);
        let mut records = profile.records()?;
        while let Some(record) = records.read()? {
            if let Some(((tid, stamp), cpu)) = record.tid().zip(record.stamp()).zip(record.cpu()) {
                threads.see(tid, stamp, cpu, record.switches_out());
            }
        }
        threads.spread();
        Ok(threads)
    }

    fn new(placements: impl Iterator<Item = Placement>) -> Self {
        let mut threads = HashMap::<_, Vec<_>>::new();
        for Placement { tid, stamp } in placements {
            let question = Question {
                stamp,
                ..Question::default()
            };
            threads.entry(tid).or_default().push(question);
        }
        for questions in threads.values_mut() {
            questions.sort_unstable_by_key(|question| question.stamp);
        }
        Self(threads)
    }

    /// Offers a record to the nearest question on each side of it. If two records have the same
    /// stamp, a switch out is taken to come first.
    fn see(&mut self, tid: u32, stamp: u64, cpu: u32, switches_out: Option<bool>) {
        let Some(questions) = self.0.get_mut(&tid) else {
            return;
        };
        let seen = Sighting {
            stamp,
            cpu,
            switches_out,
        };
        let order = |sighting: Sighting| (sighting.stamp, sighting.switches_out != Some(true));
        let split = questions.partition_point(|question| question.stamp < seen.stamp);
        let (earlier, later) = questions.split_at_mut(split);
        if let Some(Question { after, .. }) = earlier.last_mut() {
            if after.is_none_or(|old| order(seen) < order(old)) {
                *after = Some(seen);
            }
        }
        if let Some(Question { before, .. }) = later.first_mut() {
            if before.is_none_or(|old| order(seen) > order(old)) {
                *before = Some(seen);
            }
        }
    }

    /// Questions with no record between them share their neighbours.
    fn spread(&mut self) {
        for questions in self.0.values_mut() {
            let (mut before, mut after) = (None, None);
            for question in questions.iter_mut() {
                before = question.before.or(before);
                question.before = before;
            }
            for question in questions.iter_mut().rev() {
                after = question.after.or(after);
                question.after = after;
            }
        }
    }

    /// `placement` is one of those given to [`Self::find`].
    pub fn of(&self, placement: Placement) -> Place {
        let questions = &self.0[&placement.tid];
        let question = &questions[questions.partition_point(|q| q.stamp < placement.stamp)];
        let left = |seen: Sighting| seen.switches_out == Some(true);
        let arrived = |seen: Sighting| seen.switches_out == Some(false);
        match (question.before, question.after) {
            (None, None) => Place::Unseen,
            (Some(before), _) if before.stamp == question.stamp => Place::Cpu(before.cpu),
            (None, Some(after)) if arrived(after) => Place::BeforeRecording,
            (Some(before), None) if left(before) => Place::AfterRecording,
            (Some(only), None) | (None, Some(only)) => Place::Cpu(only.cpu),
            (Some(a), Some(b)) if a.cpu == b.cpu && !left(a) && !arrived(b) => Place::Cpu(a.cpu),
            _ => Place::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_belongs_to_the_stay_that_holds_it() {
        let placements = [5, 12, 13, 25, 35, 50].map(|stamp| Placement { tid: 1, stamp });
        let mut threads = Whereabouts::new(placements.into_iter());
        // The switch in to CPU 2 was lost.
        for (stamp, cpu, out) in [
            (20, 1, false),
            (30, 1, true),
            (10, 0, false),
            (20, 0, true),
            (40, 2, true),
        ] {
            threads.see(1, stamp, cpu, Some(out));
        }
        threads.spread();
        use Place::*;
        let places = placements.map(|placement| threads.of(placement));
        assert_eq!(places[..3], [BeforeRecording, Cpu(0), Cpu(0)]);
        assert_eq!(places[3..], [Cpu(1), Unknown, AfterRecording]);
    }
}
