// SPDX-License-Identifier: GPL-2.0

//! The figures of the events that `record --count` counted.

use pmuclock_analysis::summary::{Figure, Summary};
use serde::{Serialize, Serializer};
use serde_json::{json, Value};

/// One event's figures for a function.
#[derive(Clone, Default)]
pub struct Count {
    pub unit: String,
    pub own: Figure,
    pub total: Figure,
}

/// A function's figures for each counted event.
#[derive(Clone, Default)]
pub struct Counts {
    pub events: Vec<Count>,
    /// Its self and total instructions for each cycle, if the recording has both. Either is `None`
    /// where a figure is inside its own error, so that their ratio could be anything.
    pub ipc: Option<[Option<f64>; 2]>,
}

impl Counts {
    /// `figures` gives a function's self and total in one of `summary`'s measures.
    pub fn new(summary: &Summary, figures: impl Fn(&Summary) -> [Figure; 2]) -> Self {
        let count = |event: &Summary| {
            let ([own, total], unit) = (figures(event), event.unit.clone());
            Count { unit, own, total }
        };
        let of = |unit| summary.measures().find(|it| it.unit == unit).map(&figures);
        let ipc = of("instructions").zip(of("cycles"));
        Self {
            events: summary.counts.iter().map(count).collect(),
            ipc: ipc.map(|(above, below)| [0, 1].map(|at| ratio(above[at], below[at]))),
        }
    }

    /// The same events, for a function that was never called.
    pub fn of_no_calls(&self) -> Self {
        let none = |count: &Count| Count {
            unit: count.unit.clone(),
            ..Count::default()
        };
        Self {
            events: self.events.iter().map(none).collect(),
            ipc: self.ipc.map(|_| [None; 2]),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The names and values of its columns, in order.
    pub fn columns(&self) -> Vec<(String, Value)> {
        let mut columns = Vec::new();
        for Count { unit, own, total } in &self.events {
            let figures = [
                ("self", own.net),
                ("total", total.net),
                ("gross_self", own.gross),
                ("gross_total", total.gross),
                ("self_error", own.error.cycles()),
                ("total_error", total.error.cycles()),
            ];
            columns.extend(figures.map(|(name, figure)| (format!("{name}_{unit}"), json!(figure))));
        }
        if let Some([own, total]) = self.ipc {
            columns.extend([
                ("ipc".into(), json!(total)),
                ("self_ipc".into(), json!(own)),
            ]);
        }
        columns
    }

    /// For the grand total, whose self figures are its total ones.
    pub fn serialize_totals<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_self = |name: &str| name.trim_start_matches("gross_").starts_with("self_");
        serializer.collect_map(self.columns().into_iter().filter(|it| !is_self(&it.0)))
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.columns())
    }
}

/// Whether a figure can be told from zero.
pub fn is_significant(figure: Figure) -> bool {
    figure.net > figure.error.cycles()
}

fn ratio(above: Figure, below: Figure) -> Option<f64> {
    let ratio = (1000.0 * above.net as f64 / below.net as f64).round() / 1000.0;
    (is_significant(above) && is_significant(below)).then_some(ratio)
}
