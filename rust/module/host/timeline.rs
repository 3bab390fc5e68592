// SPDX-License-Identifier: GPL-2.0

//! The host's `CLOCK_MONOTONIC_RAW`, as a linear function of its counter: a [`Line`].
//!
//! The timekeeper reports the line at every tick, each time from a later point. The line itself
//! changes only on a clocksource switch or a resume, and no vCPU is in its guest during either.

use super::raw::timekeeper::Timekeeper;
use crate::pmuclock_core::line::Line;
use core::sync::atomic::{
    fence, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

pub(super) struct Timeline {
    /// A sequence count: odd during a change, and zero before the first.
    generation: AtomicU64,
    /// The line's fields. A slope of zero means that there is none.
    words: [AtomicU64; 4],
}

pub(super) static TIMELINE: Timeline = Timeline::new();

impl Timeline {
    const fn new() -> Self {
        Self {
            generation: AtomicU64::new(0),
            words: [const { AtomicU64::new(0) }; 4],
        }
    }

    /// Changes whenever the line does.
    #[inline(always)]
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// The generation and its line. It may wait for the timekeeper, so it is not for NMIs.
    pub(super) fn get(&self) -> (u64, Option<Line>) {
        loop {
            let generation = self.generation();
            let [counter, slope, ns, fraction] =
                self.words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            if generation & 1 == 0 && self.generation.load(Relaxed) == generation {
                let line = Line {
                    counter,
                    slope,
                    ns,
                    fraction,
                };
                return (generation, (slope != 0).then_some(line));
            }
            core::hint::spin_loop();
        }
    }

    fn update(&self, new: Option<Line>) {
        let (generation, old) = self.get();
        let same = match (old, new) {
            (Some(old), Some(new)) => old.moved_to(new.counter) == new,
            (old, new) => old == new && generation != 0,
        };
        if same {
            return;
        }
        let line = new.unwrap_or_default();
        self.generation.store(generation.wrapping_add(1), Relaxed);
        fence(Release);
        let values = [line.counter, line.slope, line.ns, line.fraction];
        for (word, value) in self.words.iter().zip(values) {
            word.store(value, Relaxed);
        }
        self.generation.store(generation.wrapping_add(2), Release);
    }
}

impl Timekeeper for Timeline {
    fn updated(line: Option<Line>) {
        TIMELINE.update(line);
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(pmuclock_timeline)]
mod tests {
    use super::*;

    #[test]
    fn only_another_line_is_a_new_generation() {
        let timeline = Timeline::new();
        let line = Line::from_timekeeper(1000, 3 << 20, 21, 0, 5000);
        assert!(line.is_some());
        timeline.update(None);
        assert!(timeline.get() == (2, None));
        timeline.update(line);
        // A tick describes the same line from a later point.
        timeline.update(line.map(|line| line.moved_to(4321)));
        assert!(timeline.get() == (4, line));
        timeline.update(None);
        timeline.update(None);
        assert!(timeline.get() == (6, None));
    }
}
