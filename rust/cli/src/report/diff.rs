// SPDX-License-Identifier: GPL-2.0

//! Two reports, function by function.

use super::{
    grouped,
    model::{Report, Row, FORMAT},
};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, mem};

/// Two runs of one program differ by themselves. No difference below this part of the grand total
/// is called a change.
const RUN_TO_RUN: u64 = 100;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// The difference is inside the margin.
    None,
    More,
    Less,
    /// A recording lacks calls, so its total is too low by an amount that is not known.
    Unknown,
}

impl Change {
    /// Each side is a figure and its error.
    pub fn between(old: (u64, u64), new: (u64, u64), slack: u64) -> Self {
        match old.0.abs_diff(new.0) <= old.1.saturating_add(new.1).saturating_add(slack) {
            true => Self::None,
            false if new.0 > old.0 => Self::More,
            false => Self::Less,
        }
    }

    pub fn name(self) -> &'static str {
        ["none", "more", "less", "unknown"][self as usize]
    }
}

#[derive(Serialize)]
pub struct Diff {
    format: u32,
    /// Their `functions` and `warnings` have moved here.
    pub old: Report,
    pub new: Report,
    /// Of the grand total.
    pub change: Change,
    /// The greatest difference in the grand total that is not called a change.
    margin_cycles: u64,
    pub warnings: Vec<String>,
    /// The greatest change in self cycles comes first.
    pub functions: Vec<Pair>,
}

/// A function that one recording lacks has no calls there.
#[derive(Serialize)]
pub struct Pair {
    pub old: Row,
    pub new: Row,
    pub self_change: Change,
    pub total_change: Change,
}

impl Diff {
    pub fn between(mut old: Report, mut new: Report) -> Self {
        let (mut pairs, mut warnings) = (BTreeMap::new(), Vec::new());
        for (side, report) in [&mut old, &mut new].into_iter().enumerate() {
            for row in mem::take(&mut report.functions) {
                let absent = Row {
                    function: row.function.clone(),
                    context: row.context,
                    ..Row::default()
                };
                let pair = pairs.entry((row.function.clone(), row.context));
                pair.or_insert_with(|| [absent.clone(), absent])[side] = row;
            }
            let own = mem::take(&mut report.warnings).into_iter();
            warnings.extend(own.map(|warning| format!("{}: {warning}", report.file)));
        }
        let slack = old.total_cycles.max(new.total_cycles) / RUN_TO_RUN;
        let pair = |[old, new]: [Row; 2]| {
            let change = |of: fn(&Row) -> (u64, u64)| Change::between(of(&old), of(&new), slack);
            Pair {
                self_change: change(|row| (row.self_cycles, row.self_error_cycles)),
                total_change: change(|row| (row.total_cycles, row.total_error_cycles)),
                old,
                new,
            }
        };
        let mut functions = Vec::from_iter(pairs.into_values().map(pair));
        let [before, after] = [&old, &new].map(|it| (it.total_cycles, it.total_error_cycles));
        functions.sort_by_key(|pair| Reverse(pair.new.self_cycles.abs_diff(pair.old.self_cycles)));
        Self {
            format: FORMAT,
            change: match old.whole && new.whole {
                true => Change::between(before, after, slack),
                false => Change::Unknown,
            },
            margin_cycles: before.1.saturating_add(after.1).saturating_add(slack),
            old,
            new,
            warnings,
            functions,
        }
    }

    pub fn verdict_line(&self) -> String {
        let (old, new) = (self.old.total_cycles, self.new.total_cycles);
        let (difference, margin) = (grouped(old.abs_diff(new)), grouped(self.margin_cycles));
        let ratio = new as f64 / old.max(1) as f64;
        let word = if new > old { "More" } else { "Fewer" };
        match self.change {
            Change::None => format!(
                "No change: the totals differ by {difference} cycles, which is inside the margin \
                 of {margin}."
            ),
            Change::Unknown => "The totals cannot be compared, since calls are missing.".into(),
            _ => format!(
                "{word} cycles: {ratio:.2} times as many ({:+.1}%), a difference of {difference} ± {margin}.",
                100.0 * (ratio - 1.0)
            ),
        }
    }
}
