// SPDX-License-Identifier: GPL-2.0

//! Compares two reports, function by function.

use super::{
    grouped,
    model::{Report, Row, FORMAT},
};
use pmuclock_analysis::overhead::Error;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, mem};

/// Two runs of the same program never do exactly the same work. So a difference is not called a
/// change if it is less than the grand total divided by this number.
const RUN_TO_RUN: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
    pub fn between(old: u64, new: u64, margin: u64) -> Self {
        match old.abs_diff(new) <= margin {
            true => Self::None,
            false if new > old => Self::More,
            false => Self::Less,
        }
    }
}

/// Works out how far two figures may differ before the difference is called a change.
struct Margin {
    /// Whether both recordings were made in the same boot of one machine. Part of the error is
    /// then the same in both figures, and cancels out of their difference.
    same_boot: bool,
    slack: f64,
}

impl Margin {
    /// `unshared` is the part of the recurring errors that does not cancel out.
    fn of(&self, old: Error, new: Error, unshared: f64) -> u64 {
        let apart = old.all + new.all + self.slack;
        let together = old.by_chance.hypot(new.by_chance) + unshared + self.slack;
        match self.same_boot {
            true => together.max(old.all).max(new.all).min(apart).ceil() as u64,
            false => apart.ceil() as u64,
        }
    }
}

#[derive(Serialize)]
pub struct Diff {
    format: u32,
    /// The `functions` and `warnings` of both reports are empty: they are in the fields below.
    pub old: Report,
    pub new: Report,
    /// The verdict on the grand total.
    pub change: Change,
    /// The greatest difference in the grand total that is not called a change.
    pub margin_cycles: u64,
    pub warnings: Vec<String>,
    /// The greatest change in self cycles comes first.
    pub functions: Vec<Pair>,
}

/// One function in both recordings. If a recording lacks the function, that row has no calls.
#[derive(Serialize)]
pub struct Pair {
    pub old: Row,
    pub new: Row,
    pub self_change: Change,
    pub total_change: Change,
    /// The margins of those two verdicts.
    #[serde(skip)]
    margins: [u64; 2],
}

impl Pair {
    /// Judges the median call, which both recordings must have. Its difference must exceed the
    /// errors of both, and must matter: over all the calls, it must exceed the total's margin.
    pub fn median_change(&self) -> Change {
        let Self { old, new, .. } = self;
        let error = |row: &Row| row.total_error_cycles.div_ceil(row.calls);
        let of_total = self.margins[1].div_ceil(old.calls.min(new.calls));
        let margin = of_total.max(error(old).saturating_add(error(new)));
        Change::between(old.median_cycles, new.median_cycles, margin)
    }

    /// Judges one of the function's paths, from its old and new count without its callees, and the
    /// same with them.
    pub fn judge_path(&self, own: [u64; 2], total: [u64; 2]) -> [Change; 2] {
        let of_self = self.old.self_cycles.max(self.new.self_cycles);
        let of_total = self.old.total_cycles.max(self.new.total_cycles);
        [
            judge_part(own, of_self, self.margins[0], self.self_change),
            judge_part(total, of_total, self.margins[1], self.total_change),
        ]
    }
}

/// Judges a part of a figure whose size is `whole`. A difference that exceeds the whole figure's
/// margin is always a change. One that agrees with the verdict on the whole figure need only exceed
/// the part's share of the margin, which shrinks with the square root of its size.
fn judge_part([old, new]: [u64; 2], whole: u64, margin: u64, verdict: Change) -> Change {
    let share = (old.max(new) as f64 / whole.max(1) as f64).min(1.0).sqrt();
    match Change::between(old, new, (share * margin as f64) as u64) {
        change if change == verdict => change,
        _ => Change::between(old, new, margin),
    }
}

impl Diff {
    pub fn between(mut old: Report, mut new: Report) -> Self {
        let none = [&old, &new].map(|report| report.counts.of_no_calls());
        let (mut pairs, mut warnings) = (BTreeMap::new(), Vec::new());
        for (side, report) in [&mut old, &mut new].into_iter().enumerate() {
            for row in mem::take(&mut report.functions) {
                let absent = none.clone().map(|counts| Row {
                    counts,
                    function: row.function.clone(),
                    context: row.context,
                    ..Row::default()
                });
                let pair = pairs.entry((row.function.clone(), row.context));
                pair.or_insert(absent)[side] = row;
            }
            let own = mem::take(&mut report.warnings).into_iter();
            warnings.extend(own.map(|warning| format!("{}: {warning}", report.file)));
        }
        let margin = Margin {
            same_boot: old.measured_in.is_some() && old.measured_in == new.measured_in,
            slack: (old.total_cycles.max(new.total_cycles) / RUN_TO_RUN) as f64,
        };
        let pair = |[old, new]: [Row; 2]| {
            let [own, total] = [0, 1].map(|which| {
                let (old, new) = (old.errors[which], new.errors[which]);
                margin.of(old, new, (old.recurring - new.recurring).abs())
            });
            Pair {
                self_change: Change::between(old.self_cycles, new.self_cycles, own),
                total_change: Change::between(old.total_cycles, new.total_cycles, total),
                margins: [own, total],
                old,
                new,
            }
        };
        let mut functions = Vec::from_iter(pairs.into_values().map(pair));
        // A recurring error cancels out of the grand total only where both called the function.
        let recurring = |of: fn(f64, f64) -> f64| -> f64 {
            let each = |pair: &Pair| of(pair.old.errors[0].recurring, pair.new.errors[0].recurring);
            functions.iter().map(each).sum()
        };
        let common = recurring(f64::min) / recurring(f64::midpoint).max(1.0);
        let both = old.error.recurring + new.error.recurring;
        let margin = margin.of(old.error, new.error, (1.0 - common) * both);
        functions.sort_by_key(|pair| Reverse(pair.new.self_cycles.abs_diff(pair.old.self_cycles)));
        Self {
            format: FORMAT,
            change: match old.whole && new.whole {
                true => Change::between(old.total_cycles, new.total_cycles, margin),
                false => Change::Unknown,
            },
            margin_cycles: margin,
            old,
            new,
            warnings,
            functions,
        }
    }

    pub fn captions(&self) -> Vec<String> {
        let lines = self.old.captions().into_iter().chain(self.new.captions());
        lines.chain([self.verdict_line()]).collect()
    }

    pub fn verdict_line(&self) -> String {
        let (old, new) = (self.old.total_cycles, self.new.total_cycles);
        let (difference, margin) = (grouped(old.abs_diff(new)), grouped(self.margin_cycles));
        let ratio = new as f64 / old.max(1) as f64;
        let unit = &self.new.unit;
        let word = if new > old { "More" } else { "Fewer" };
        match self.change {
            Change::None => format!(
                "No change: the totals differ by {difference} {unit}, which is inside the margin \
                 of {margin}."
            ),
            Change::Unknown => "The totals cannot be compared, since calls are missing.".into(),
            _ => format!(
                "{word} {unit}: {ratio:.2} times as many ({:+.1}%), a difference of {difference} ± {margin}.",
                100.0 * (ratio - 1.0)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_changes_only_where_that_matters_to_the_total() {
        let row = |median_cycles| Row {
            calls: 10,
            median_cycles,
            ..Row::default()
        };
        let pair = |margin| Pair {
            old: row(250),
            new: row(1),
            self_change: Change::None,
            total_change: Change::None,
            margins: [margin; 2],
        };
        assert_eq!(pair(2490).median_change(), Change::None);
        assert_eq!(pair(2480).median_change(), Change::Less);
    }

    #[test]
    fn a_path_changes_only_beyond_its_part_of_the_margin() {
        let judge = |counts, verdict| judge_part(counts, 10_000, 200, verdict);
        assert_eq!(judge([2399, 2500], Change::More), Change::More);
        assert_eq!(judge([2400, 2500], Change::More), Change::None);
        assert_eq!(judge([2399, 2500], Change::None), Change::None);
        // Work that moved from one caller to another leaves the function's figure as it was.
        assert_eq!(judge([2500, 2299], Change::None), Change::Less);
    }

    #[test]
    fn only_an_error_that_recurs_cancels_out() {
        let margin = |same_boot, by_chance: f64, recurring, unshared| {
            let error = Error {
                all: by_chance + recurring,
                by_chance,
                recurring,
            };
            Margin {
                same_boot,
                slack: 10.0,
            }
            .of(error, error, unshared)
        };
        assert_eq!(margin(false, 100.0, 30.0, 0.0), 270);
        assert_eq!(margin(true, 100.0, 30.0, 0.0), 152);
        assert_eq!(margin(true, 100.0, 30.0, 60.0), 212);
        // A difference inside either figure's own error is never a change.
        assert_eq!(margin(true, 10.0, 300.0, 0.0), 310);
    }
}
