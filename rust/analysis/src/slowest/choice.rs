// SPDX-License-Identifier: GPL-2.0

//! Chooses a function's costliest calls and its median one, in bounded memory.

use crate::calls::{Call, Calls, Cycles};
use crate::overhead::Overhead;
use pmuclock_formats::tracedat::{Context, Event};
use std::{cmp::Reverse, collections::BTreeMap, iter};

/// What some calls took in one measure: the clock, or a counted event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub own: Cycles,
    pub total: Cycles,
}

/// What a call that `calls` has just finished took in each measure.
pub(super) fn spent<'a>(call: &'a Call, calls: &'a Calls<'a>) -> impl Iterator<Item = Spent> + 'a {
    let counted = calls.counted().map(|(_, call)| call);
    iter::once(call).chain(counted).map(|call| Spent {
        own: call.own,
        total: call.total.cycles,
    })
}

#[derive(Clone, Debug)]
pub struct Chosen {
    pub call: Call,
    /// For each measure.
    pub spent: Vec<Spent>,
    /// The register that returns a value, if the kernel records it.
    pub returned: Option<u64>,
}

pub(super) struct Choice<'a> {
    function: &'a str,
    count: usize,
    measure: usize,
    seen: u64,
    /// By cost, and then by age.
    costliest: BTreeMap<(Reverse<i64>, u64), Chosen>,
    /// For each [`class`] of cost, how many calls it has, and the first of them.
    classes: BTreeMap<(Context, u32), (u64, Chosen)>,
    overheads: Vec<Overhead>,
}

/// Costs of one class differ by less than 0.4%, and a greater cost never has a lesser class.
fn class(cost: i64) -> u32 {
    const KEPT_BITS: u32 = 8;
    (cost.max(0) as f32).to_bits() >> (f32::MANTISSA_DIGITS - 1 - KEPT_BITS)
}

impl<'a> Choice<'a> {
    pub fn new(function: &'a str, count: usize, measure: usize) -> Self {
        Self {
            function,
            count: count.max(1),
            measure,
            seen: 0,
            costliest: BTreeMap::new(),
            classes: BTreeMap::new(),
            overheads: Vec::new(),
        }
    }

    /// Considers the call that `event` has just ended.
    pub fn offer(&mut self, event: &Event, call: &Call, calls: &Calls) {
        let name = &calls.paths.functions[call.function as usize].name;
        if name != self.function || call.doubt.is_some() {
            return;
        }
        if self.seen == 0 {
            let all = iter::once(calls).chain(calls.counted().map(|(calls, _)| calls));
            self.overheads = all.map(|calls| calls.overhead.clone()).collect();
        }
        self.seen += 1;
        let chosen = || Chosen {
            call: *call,
            spent: spent(call, calls).collect(),
            returned: event.number("retval"),
        };
        let cost = spent(call, calls).nth(self.measure);
        let cost = cost.map_or(0, |spent| spent.total.net);
        let class = self.classes.entry((call.context, class(cost)));
        class.or_insert_with(|| (0, chosen())).0 += 1;

        let rank = (Reverse(cost), self.seen);
        let least = self.costliest.last_key_value().map(|(rank, _)| *rank);
        if self.costliest.len() < self.count || Some(rank) < least {
            self.costliest.insert(rank, chosen());
        }
        if self.costliest.len() > self.count {
            self.costliest.pop_last();
        }
    }

    /// Gives the costliest calls in order and then the typical one, and each measure's overhead.
    pub fn finish(self) -> Option<(Vec<Chosen>, Vec<Overhead>)> {
        let mut calls = Vec::from_iter(self.costliest.into_values());
        let context = calls.first()?.call.context;
        let mut alike = self.classes.range((context, 0)..=(context, u32::MAX));
        let count: u64 = alike.clone().map(|(_, class)| class.0).sum();
        let mut passed = 0;
        let (_, (_, median)) = alike.find(|(_, class)| {
            passed += class.0;
            2 * passed >= count
        })?;
        calls.push(median.clone());
        Some((calls, self.overheads))
    }
}
