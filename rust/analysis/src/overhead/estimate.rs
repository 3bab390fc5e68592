// SPDX-License-Identifier: GPL-2.0

//! Estimates the tracer's cost in a file whose recorder did not measure it.
//!
//! The kernel is full of functions that do next to nothing, and of calls that follow one another
//! at once. What the cheapest calls and gaps typically take is therefore the tracer's cost. The very
//! lowest figure cannot be used, because an interrupt inside the tracer splits a gap in two, and a
//! function that pauses the counter hides some of its own cycles.

use super::Measurement;
use anyhow::Result;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::{Item, TraceDat};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many of each CPU's first events are looked at.
const EVENTS: usize = 50_000;
/// How many calls of a function are kept, and how many it needs to be typical.
const SAMPLES: usize = 63;
const ENOUGH: usize = 5;
/// How many functions must agree on a figure, and to within what part of it.
const WITNESSES: usize = 3;
const TOLERANCE: f64 = 1.0 / 32.0;

/// By function, the lengths of either its calls without callees, or the gaps before its calls.
type Samples = FxHashMap<u64, Vec<u64>>;

/// The least that such a call or gap typically takes.
#[derive(Clone, Copy)]
struct Floor {
    cycles: f64,
    error: f64,
    spread: f64,
    agreed: bool,
}

pub(super) fn by_cpu(trace: &TraceDat, buffer: usize) -> Result<BTreeMap<u32, Measurement>> {
    let layout = Layout::of(|system, name| trace.format_named(system, name))?;
    let mut floors = BTreeMap::new();
    for cpu in trace.buffers[buffer].cpus() {
        floors.insert(cpu, sample(trace, buffer, cpu, &layout)?.map(|s| floor(&s)));
    }
    let measurement = |floors: &[Option<Floor>; 2]| {
        // The tracer does about as much outside a call as inside it.
        let like = |other: Floor| Floor {
            error: other.error + other.cycles / 2.0,
            ..other
        };
        let inside = floors[0].or(floors[1].map(like))?;
        let outside = floors[1].filter(|gap| gap.agreed || gap.cycles < inside.cycles);
        let outside = outside.unwrap_or(like(inside));
        Some(Measurement {
            inside: inside.cycles,
            outside: outside.cycles,
            error: inside.error + outside.error,
            spread: inside.spread.hypot(outside.spread),
        })
    };
    // A CPU that saw little borrows from those that saw more.
    let is_sound = |floors: &[Option<Floor>; 2]| floors.iter().all(|f| f.is_some_and(|f| f.agreed));
    let any_sound = floors.values().any(is_sound);
    let own = |floors| measurement(floors).filter(|_| is_sound(floors) || !any_sound);
    let known = Vec::from_iter(floors.values().filter_map(own));
    let others = Measurement::pool(known.iter()).unwrap_or_default();
    let or_others = |(&cpu, floors)| (cpu, own(floors).unwrap_or(others));
    Ok(floors.iter().map(or_others).collect())
}

fn sample(trace: &TraceDat, buffer: usize, cpu: u32, layout: &Layout) -> Result<[Samples; 2]> {
    let mut events = trace.events_on(buffer, cpu)?;
    let (mut samples, mut last) = (<[Samples; 2]>::default(), None);
    for _ in 0..EVENTS {
        let event = match events.next()? {
            Some(Item::Event(event)) => event,
            Some(Item::Loss(_)) => {
                last = None;
                continue;
            }
            None => break,
        };
        let (kind, place) = (layout.decode(event.data)?, (event.pid(), event.context()));
        let previous = last.replace((kind, place, event.stamp));
        let Some((before, _, since)) = previous.filter(|p| p.1 == place && p.2 < event.stamp)
        else {
            continue;
        };
        let (which, address) = match (before, kind) {
            (Kind::Entry { .. }, Kind::Exit { address, .. }) => (0, address),
            (Kind::Exit { .. }, Kind::Entry { address, .. }) => (1, address),
            _ => continue,
        };
        let values = samples[which].entry(address).or_default();
        if values.len() < SAMPLES {
            values.push(event.stamp - since);
        }
    }
    Ok(samples)
}

/// Finds the lowest median on which several functions agree. If none do, all that is known is that
/// the tracer's cost lies between nothing and the lowest median.
fn floor(samples: &Samples) -> Option<Floor> {
    let describe = |values: &Vec<u64>| {
        let mut values = values.clone();
        values.sort_unstable();
        let at = |sixths: usize| values[values.len() * sixths / 6] as f64;
        (at(3), (at(5) - at(1)) / 2.0)
    };
    let typical = samples.values().filter(|values| values.len() >= ENOUGH);
    let mut medians = Vec::from_iter(typical.map(describe));
    medians.sort_by(|a, b| a.0.total_cmp(&b.0));
    let agree = |run: &&[(f64, f64)]| run[WITNESSES - 1].0 <= run[0].0 * (1.0 + TOLERANCE);
    if let Some(&[(cycles, spread), ..]) = medians.windows(WITNESSES).find(agree) {
        return Some(Floor {
            cycles,
            error: cycles * TOLERANCE + spread,
            spread,
            agreed: true,
        });
    }
    let all = samples.values().map(|values| describe(values).0);
    let half = all.reduce(f64::min)? / 2.0;
    Some(Floor {
        cycles: half,
        error: half,
        spread: 0.0,
        agreed: false,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_lone_low_figure_is_not_the_overhead() {
        let floor = |medians: &[u64]| {
            let samples = (0..).zip(medians.iter().map(|&median| vec![median; 9]));
            super::floor(&samples.collect()).map(|floor| (floor.cycles, floor.error))
        };
        assert_eq!(floor(&[849, 746, 848, 2000, 12, 850]), Some((848.0, 26.5)));
        assert_eq!(floor(&[2000, 848]), Some((424.0, 424.0)));
        assert_eq!(floor(&[]), None);
    }
}
