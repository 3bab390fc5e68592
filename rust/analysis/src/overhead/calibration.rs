// SPDX-License-Identifier: GPL-2.0

//! The tracer's cost on one CPU, from a trace of the module's empty functions.

use super::Measurement;
use anyhow::Result;
use pmuclock_formats::tracedat::counts::{Counts, Reading};
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::ring::Page;
use rustc_hash::FxHashMap;

/// The function that makes a round of calls, the one that is traced, and the one that must not be.
pub const FUNCTIONS: [&str; 3] = [
    "pmuclock_calibration",
    "pmuclock_empty_traced",
    "pmuclock_empty_untraced",
];
/// How many untraced calls lie between a round's second and third traced ones.
const UNTRACED: f64 = 4.0;
/// A round that took this many times the median was disturbed by something that left no record.
const OUTLIER: f64 = 2.0;
/// No more rounds are needed once the random error is below this share of the cost.
const SETTLED: f64 = 0.003;
/// The fewest undisturbed rounds of each kind that make a measurement.
const ENOUGH: usize = 16;

/// The stamps of the entries and exits of a round's three traced calls.
type Round = [u64; 6];

pub struct Calibration<'a> {
    layout: &'a Layout,
    /// Where the functions of [`FUNCTIONS`] start.
    addresses: [u64; 3],
    /// The stamps of the round under way, unless something has come between them.
    stamps: Option<Vec<u64>>,
    started: usize,
    /// The even rounds, and the odd ones. The recorder empties the caches before the even ones.
    rounds: [Vec<Round>; 2],
    /// The rounds that [`Self::add_counts`] has not yet seen, and the counts at the others' stamps.
    fresh: Vec<Round>,
    counts: FxHashMap<u64, Counts>,
    /// The readings whose events may be in pages that are still to come.
    readings: Vec<Reading>,
}

impl<'a> Calibration<'a> {
    pub fn new(layout: &'a Layout, addresses: [u64; 3]) -> Self {
        Self {
            layout,
            addresses,
            stamps: None,
            started: 0,
            rounds: Default::default(),
            fresh: Vec::new(),
            counts: FxHashMap::default(),
            readings: Vec::new(),
        }
    }

    pub fn add_page(&mut self, bytes: &[u8]) -> Result<()> {
        let mut page = Page::live(bytes)?;
        if page.missed.is_some() {
            self.stamps = None;
        }
        while let Some(event) = page.next(bytes)? {
            self.add(self.layout.decode(&bytes[event])?, page.stamp);
        }
        Ok(())
    }

    /// Takes the CPU's next readings, in order of stamp. They must reach at least as far as the
    /// pages do, and may well reach further.
    pub fn add_counts(&mut self, readings: &[Reading]) {
        self.readings.extend(readings);
        let mut used = 0;
        for stamp in self.fresh.drain(..).flatten() {
            if let Ok(index) = self.readings.binary_search_by_key(&stamp, |it| it.0) {
                self.counts.insert(stamp, self.readings[index].1);
                used = index;
            }
        }
        self.readings.drain(..used);
    }

    fn add(&mut self, kind: Kind, stamp: u64) {
        // The functions are next to each other, and each is traced a few bytes after its start.
        let is =
            |function: usize, address: u64| address.wrapping_sub(self.addresses[function]) <= 8;
        match kind {
            Kind::Entry { address, .. } if is(0, address) => {
                self.stamps = Some(Vec::new());
                self.started += 1;
            }
            Kind::Entry { address, .. } | Kind::Exit { address, .. } if is(1, address) => {
                self.stamps.iter_mut().for_each(|stamps| stamps.push(stamp));
            }
            _ => {
                let round = self.stamps.take().and_then(|s| Round::try_from(s).ok());
                let round = round.filter(|round| round.is_sorted());
                self.rounds[(self.started + 1) % 2].extend(round);
                self.fresh.extend(round);
            }
        }
    }

    /// The even and the odd rounds that nothing disturbed, if there are enough.
    fn undisturbed(&self) -> Option<[Vec<Round>; 2]> {
        let length = |round: &Round| (round[5] - round[0]) as f64;
        let mut kept = self.rounds.clone();
        for rounds in &mut kept {
            rounds.sort_by_key(|round| round[5] - round[0]);
            let median = length(rounds.get(rounds.len() / 2)?);
            rounds.retain(|round| (1.0..=OUTLIER * median).contains(&length(round)));
            (rounds.len() >= ENOUGH).then_some(())?;
        }
        Some(kept)
    }

    /// Gives `None` if too few rounds were undisturbed, or the clock stood still.
    /// Also tells whether more rounds would make it much better.
    pub fn measure(&self) -> Option<(Measurement, bool)> {
        let kept = self.undisturbed()?;
        let all = kept.concat();
        // The tracer now and then starts a new page. That belongs in its mean cost, but would swamp
        // the few cycles of an untraced call, so those come from medians.
        let median = |from: usize| {
            let mut lengths = Vec::from_iter(all.iter().map(|r| r[from + 1] - r[from]));
            *lengths.select_nth_unstable(all.len() / 2).1 as f64
        };
        Some(describe(&kept, (median(3) - median(1)) / UNTRACED))
    }

    /// The same for one of the events that are counted beside the clock. The clock says which rounds
    /// were undisturbed, since a rare event may not happen at all in most of them.
    pub fn measure_event(&self, event: usize) -> Option<(Measurement, bool)> {
        let counts = |round: &Round| {
            let counts = round
                .iter()
                .map(|stamp| Some(self.counts.get(stamp)?[event]));
            let counts = Round::try_from(counts.collect::<Option<Vec<_>>>()?).ok()?;
            Some(counts).filter(|counts| counts.is_sorted())
        };
        let by_clock = self.undisturbed()?;
        let kept = by_clock
            .each_ref()
            .map(|rounds| Vec::from_iter(rounds.iter().filter_map(counts)));
        // A median would round a rare event's count to a whole number. So the untraced calls' is a
        // mean, over the half of the rounds in which the clock's figure for them is most typical.
        let surplus = |r: &Round| (r[4] - r[3]) as f64 - (r[2] - r[1]) as f64;
        let mut all = by_clock.concat();
        all.sort_by(|a, b| surplus(a).total_cmp(&surplus(b)));
        let typical = Vec::from_iter(
            all[all.len() / 4..all.len() * 3 / 4]
                .iter()
                .filter_map(counts),
        );
        let untraced = typical.iter().map(surplus).sum::<f64>() / typical.len() as f64 / UNTRACED;
        let is_enough = kept
            .iter()
            .chain([&typical])
            .all(|rounds| rounds.len() >= ENOUGH);
        is_enough.then(|| describe(&kept, untraced))
    }
}

/// The cost in the even and the odd rounds, given what one `untraced` call takes, and whether its
/// random error is still large.
fn describe(kept: &[Vec<Round>; 2], untraced: f64) -> (Measurement, bool) {
    let all = kept.concat();
    let stretch = |rounds: &[Round], from: usize| {
        let sum: f64 = rounds.iter().map(|r| (r[from + 1] - r[from]) as f64).sum();
        sum / rounds.len() as f64
    };
    let inside = (stretch(&all, 0) + stretch(&all, 2) + stretch(&all, 4)) / 3.0;

    // One call and the gap after it, from the first two calls of each round.
    let mean = |rounds: &[Round]| (0..4).map(|from| stretch(rounds, from)).sum::<f64>() / 2.0;
    let middle = mean(&all);
    let square = |round: &Round| ((round[4] - round[0]) as f64 / 2.0 - middle).powi(2);
    let spread = (2.0 * all.iter().map(square).sum::<f64>() / all.len() as f64).sqrt();
    let by_chance = 3.0 * spread / (all.len() as f64).sqrt();
    let by_caches = (mean(&kept[0]) - mean(&kept[1])).abs() / 2.0;
    let measurement = Measurement {
        inside: (inside - untraced.max(0.0)).max(0.0),
        outside: stretch(&all, 1),
        error: by_chance + by_caches,
        spread,
    };
    (measurement, by_chance > by_caches.max(SETTLED * middle))
}
