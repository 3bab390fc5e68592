// SPDX-License-Identifier: GPL-2.0

//! The notes on a call's slice. They are the figures that `pmuclock report` adds up.

use super::Value;
use crate::calls::{Call, Calls, Method, Role};
use pmuclock_formats::tracedat::TraceDat;
use std::iter;

/// The names of the notes, for the clock and then for each counted event.
pub(super) struct Figures(Vec<[String; 5]>);

impl Figures {
    pub fn new(trace: &TraceDat, buffer: usize, method: &Method) -> Self {
        let counted = method.counted(trace);
        let names = |unit: &str| {
            let total = if unit == "ns" { "on_cpu_ns" } else { unit };
            let [own, gross, error] = ["self", "gross", "error"].map(|it| format!("{it}_{unit}"));
            [total.into(), own, gross, error, format!("{total}_once")]
        };
        let units = iter::once(trace.buffers[buffer].unit()).chain(counted);
        Self(units.map(names).collect())
    }

    /// `call` is what `calls` has just given, or `None` for one that never returned. If its figures
    /// cannot be trusted, the only note is the reason.
    pub fn of(&self, call: Option<Call>, calls: &Calls) -> Vec<(&str, Value)> {
        let doubt = |why: String| vec![("doubt", Value::Text(why))];
        let Some(call) = call else {
            return doubt("NoReturn".into());
        };
        if let Some(why) = call.doubt {
            return doubt(format!("{why:?}"));
        } else if call.role != Role::Shown {
            return doubt(format!("{:?}", call.role));
        }
        let mut notes = Vec::with_capacity(6 * self.0.len());
        let measures = iter::once((calls, &call)).chain(calls.counted());
        for ([total, own, gross, error, once], (calls, call)) in self.0.iter().zip(measures) {
            let (cycles, overhead) = (call.total.cycles, &calls.overhead);
            let margin = overhead.error(cycles.records, cycles.unsure, overhead.uneven);
            notes.extend([
                (total.as_str(), Value::Signed(cycles.net)),
                (own.as_str(), Value::Signed(call.own.net)),
                (gross.as_str(), Value::Unsigned(cycles.gross)),
                (error.as_str(), Value::Unsigned(margin.cycles())),
            ]);
            if call.total_once.cycles != cycles {
                notes.push((once.as_str(), Value::Signed(call.total_once.cycles.net)));
            }
        }
        notes.insert(2, ("context", Value::Text(call.context.name().into())));
        notes
    }
}
