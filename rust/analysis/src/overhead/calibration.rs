// SPDX-License-Identifier: GPL-2.0

//! The tracer's cost on one CPU, from a trace of the module's empty functions.

use super::Measurement;
use anyhow::Result;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::ring::Page;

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
}

impl<'a> Calibration<'a> {
    pub fn new(layout: &'a Layout, addresses: [u64; 3]) -> Self {
        Self {
            layout,
            addresses,
            stamps: None,
            started: 0,
            rounds: Default::default(),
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
                self.rounds[(self.started + 1) % 2].extend(round.filter(|r| r.is_sorted()));
            }
        }
    }

    /// Gives `None` if too few rounds were undisturbed, or the clock stood still.
    /// Also tells whether more rounds would make it much better.
    pub fn measure(&self) -> Option<(Measurement, bool)> {
        let length = |round: &Round| (round[5] - round[0]) as f64;
        let mut kept = self.rounds.clone();
        for rounds in &mut kept {
            rounds.sort_by_key(|round| round[5] - round[0]);
            let median = length(rounds.get(rounds.len() / 2)?);
            rounds.retain(|round| (1.0..=OUTLIER * median).contains(&length(round)));
            (rounds.len() >= ENOUGH).then_some(())?;
        }
        let all = kept.concat();
        let stretch = |rounds: &[Round], from: usize| {
            let sum: f64 = rounds.iter().map(|r| (r[from + 1] - r[from]) as f64).sum();
            sum / rounds.len() as f64
        };
        // The tracer now and then starts a new page. That belongs in its mean cost, but would swamp
        // the few cycles of an untraced call, so those come from medians.
        let median = |from: usize| {
            let mut lengths = Vec::from_iter(all.iter().map(|r| r[from + 1] - r[from]));
            *lengths.select_nth_unstable(all.len() / 2).1 as f64
        };
        let untraced = ((median(3) - median(1)) / UNTRACED).max(0.0);
        let inside = (stretch(&all, 0) + stretch(&all, 2) + stretch(&all, 4)) / 3.0;
        let outside = stretch(&all, 1);

        // One call and the gap after it, from the first two calls of each round.
        let mean = |rounds: &[Round]| (0..4).map(|from| stretch(rounds, from)).sum::<f64>() / 2.0;
        let middle = mean(&all);
        let square = |round: &Round| ((round[4] - round[0]) as f64 / 2.0 - middle).powi(2);
        let spread = (2.0 * all.iter().map(square).sum::<f64>() / all.len() as f64).sqrt();
        let by_chance = 3.0 * spread / (all.len() as f64).sqrt();
        let by_caches = (mean(&kept[0]) - mean(&kept[1])).abs() / 2.0;
        let measurement = Measurement {
            inside: (inside - untraced).max(0.0),
            outside: outside.max(0.0),
            error: by_chance + by_caches,
            spread,
        };
        Some((measurement, by_chance > by_caches.max(SETTLED * middle)))
    }
}
