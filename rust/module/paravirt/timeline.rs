// SPDX-License-Identifier: GPL-2.0

//! The host's `CLOCK_MONOTONIC_RAW`, as a line in its counter.
//!
//! The timekeeper describes it anew at every tick, but it becomes another line only on a
//! clocksource switch or a resume. No vCPU is in its guest at either.

use crate::pmuclock_core::line::Line;
use crate::sys::timekeeper::Timekeeper;
use core::sync::atomic::{
    fence, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

/// A sequence count: odd during a change, and zero before the first.
static GENERATION: AtomicU64 = AtomicU64::new(0);
/// The line's fields. A slope of zero means that there is none.
static WORDS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

pub(super) struct Timeline;

impl Timeline {
    /// Changes whenever the line does.
    #[inline(always)]
    pub(super) fn generation() -> u64 {
        GENERATION.load(Acquire)
    }

    /// The generation and its line. It may wait for the timekeeper, so it is not for NMIs.
    pub(super) fn get() -> (u64, Option<Line>) {
        loop {
            let generation = Self::generation();
            let [counter, slope, ns, fraction] = WORDS.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            if generation & 1 == 0 && GENERATION.load(Relaxed) == generation {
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
}

impl Timekeeper for Timeline {
    fn updated(new: Option<Line>) {
        let (generation, old) = Self::get();
        let same = match (old, new) {
            (Some(old), Some(new)) => old.moved_to(new.counter) == new,
            (old, new) => old == new && generation != 0,
        };
        if same {
            return;
        }
        let line = new.unwrap_or_default();
        GENERATION.store(generation.wrapping_add(1), Relaxed);
        fence(Release);
        for (word, value) in WORDS
            .iter()
            .zip([line.counter, line.slope, line.ns, line.fraction])
        {
            word.store(value, Relaxed);
        }
        GENERATION.store(generation.wrapping_add(2), Release);
    }
}
