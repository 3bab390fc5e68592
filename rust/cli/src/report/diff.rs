// SPDX-License-Identifier: GPL-2.0

//! Two reports, function by function.

use super::model::{Report, Row, FORMAT};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, mem};

#[derive(Serialize)]
pub struct Diff {
    format: u32,
    /// Their `functions` and `warnings` have moved here.
    pub old: Report,
    pub new: Report,
    pub warnings: Vec<String>,
    /// The greatest change in self cycles comes first.
    pub functions: Vec<Pair>,
}

/// A function that one recording lacks has no calls there.
#[derive(Serialize)]
pub struct Pair {
    pub old: Row,
    pub new: Row,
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
        let mut functions = Vec::from_iter(pairs.into_values().map(|[old, new]| Pair { old, new }));
        functions.sort_by_key(|pair| Reverse(pair.new.self_cycles.abs_diff(pair.old.self_cycles)));
        Self {
            format: FORMAT,
            old,
            new,
            warnings,
            functions,
        }
    }
}
