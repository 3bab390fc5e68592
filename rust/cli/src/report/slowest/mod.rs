// SPDX-License-Identifier: GPL-2.0

//! `pmuclock report --slowest`: the costliest calls of one function, and what set the worst apart.

mod model;
mod text;

pub use model::Calls;
pub use text::table;

use super::{model::Report, printable};
use crate::progress::Progress;
use anyhow::{bail, Context, Result};
use pmuclock_analysis::calls::Method;
use pmuclock_analysis::slowest::{Query, Slowest};
use pmuclock_analysis::summary::Summary;
use pmuclock_formats::tracedat::TraceDat;

/// `summary` and `report` are of the same buffer.
pub fn find(
    (trace, buffer): (&TraceDat, usize),
    method: &Method,
    query: &Query,
    summary: &Summary,
    report: Report,
) -> Result<Calls> {
    let name = printable(query.function);
    let rows = report.functions.iter().filter(|row| row.function == name);
    if rows.clone().next().is_none() {
        bail!("it has no call of {name}: {}", why_not(&name, &report));
    }
    let count = rows.map(|row| row.calls).sum();
    let mut progress = Progress::new("searching");
    let slowest = Slowest::find(trace, buffer, method, query, |done| progress.show(done))?;
    let slowest = slowest.with_context(|| {
        let warnings = report.warnings.join("; ");
        format!("every call of {name} is left out: {warnings}")
    })?;
    let units = Vec::from_iter(summary.measures().map(|it| it.unit.clone()));
    Ok(Calls::new(
        trace,
        &slowest,
        &units,
        query.measure,
        count,
        report,
    ))
}

fn why_not(name: &str, report: &Report) -> String {
    if report.folded.iter().any(|folded| folded == name) {
        return "the recorder folded it into its callers, so record with --no-fold".into();
    }
    let mut like = Vec::from_iter(report.functions.iter().map(|row| row.function.as_str()));
    like.retain(|other| other.contains(name));
    like.sort_unstable_by_key(|other| (other.len(), *other));
    like.dedup();
    like.truncate(5);
    match like.is_empty() {
        true => "`pmuclock report --limit 0` lists its functions".into(),
        false => format!("it has {}", like.join(", ")),
    }
}
