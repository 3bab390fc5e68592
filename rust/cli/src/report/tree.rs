// SPDX-License-Identifier: GPL-2.0

//! What the flame graph, the folded stacks and the pprof profile are all written from.

use super::{diff::Diff, model::Report};
use pmuclock_analysis::{stacks::Stacks, summary::Summary};

#[derive(Default)]
pub struct Tree {
    /// It has a column for each counter. With `--diff`, the old recording's columns follow those.
    pub stacks: Stacks,
    pub counters: Vec<String>,
    /// The index of the counter that is shown first, or alone.
    pub chosen: usize,
    /// The grand total of each column, as the report states it.
    pub totals: Vec<u64>,
    pub captions: Vec<String>,
    pub warnings: Vec<String>,
    /// With `--diff`, there is one for each counter.
    pub diffs: Vec<Diff>,
}

impl Tree {
    /// `summaries` has one recording's calls in each of its counters. `report` is the chosen one's.
    pub fn of_calls(summaries: &[&Summary], chosen: usize, report: Report) -> Self {
        let mut tree = Self {
            counters: summaries.iter().map(|it| it.unit.clone()).collect(),
            chosen,
            captions: report.captions(),
            warnings: report.warnings,
            ..Self::default()
        };
        tree.add_columns(summaries);
        tree
    }

    /// Adds an older recording, which has the same counters in the same order.
    pub fn compare_with(&mut self, old: &[&Summary], diffs: Vec<Diff>) {
        self.add_columns(old);
        self.captions = diffs[self.chosen].captions();
        self.warnings = diffs[self.chosen].warnings.clone();
        self.diffs = diffs;
    }

    /// The column that has the old recording's counts, if there is one.
    pub fn old_column(&self, counter: usize) -> Option<usize> {
        (!self.diffs.is_empty()).then_some(self.counters.len() + counter)
    }

    fn add_columns(&mut self, summaries: &[&Summary]) {
        for summary in summaries {
            let column = self.totals.len();
            self.stacks
                .add_calls(column, &summary.paths, &summary.by_path);
            self.totals.push(summary.grand_total().net);
        }
    }
}
