// SPDX-License-Identifier: GPL-2.0

//! A report's columns by name, as CSV, JSON and `--sort` use them.
//!
//! The fields of [`Report`] and [`Row`] are named for cycles, whatever they hold. Here they get the
//! name of the report's unit, and the counted events' figures are put beside them.

use super::{
    diff::{Diff, Pair},
    model::{Report, Row},
};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{json, Map, Value};

const OF_THE_UNIT: &str = "function,calls,self_cycles,total_cycles,min_cycles,median_cycles,\
    p99_cycles,max_cycles,wall_ns,context,interrupt_cycles,gross_self_cycles,gross_total_cycles,\
    switches,migrations,left_out_calls,self_error_cycles,total_error_cycles";

/// The columns that every report has, in order.
pub fn usual(report: &Report) -> Vec<String> {
    let names = OF_THE_UNIT.split(',');
    names.map(|name| in_unit(name, &report.unit)).collect()
}

/// The columns of the counted events, in order.
pub fn counted(report: &Report) -> Vec<String> {
    let columns = report.counts.columns().into_iter();
    columns.map(|column| column.0).collect()
}

/// A row's values, by the names of their columns.
pub fn values(row: &Row, report: &Report) -> Value {
    renamed(json!(row), &report.unit)
}

/// A report, or the difference of two, as JSON.
pub fn json(what: &impl Serialize) -> Result<String> {
    let value = serde_json::to_value(what)?;
    let report = value.get("new").unwrap_or(&value);
    let unit = report["unit"].as_str().unwrap_or("cycles").to_owned();
    // A `Value` sorts its keys, so it is printed only where it must be.
    Ok(match unit == "cycles" && report.get("counts").is_none() {
        true => serde_json::to_string_pretty(what)? + "\n",
        false => format!("{:#}\n", renamed(value, &unit)),
    })
}

fn in_unit(name: &str, unit: &str) -> String {
    let stem = name.strip_suffix("_cycles");
    stem.map_or_else(|| name.into(), |stem| format!("{stem}_{unit}"))
}

fn renamed(value: Value, unit: &str) -> Value {
    let fields = match value {
        Value::Array(items) => return items.into_iter().map(|it| renamed(it, unit)).collect(),
        Value::Object(fields) => fields,
        other => return other,
    };
    let mut object = Map::new();
    for (name, value) in fields {
        match value {
            Value::Object(counts) if name == "counts" => object.extend(counts),
            _ => drop(object.insert(in_unit(&name, unit), renamed(value, unit))),
        }
    }
    object.into()
}

/// Puts the functions with the greatest figures in the column `key` first.
pub fn sort(report: &mut Report, key: Option<&str>) -> Result<()> {
    let Some(key) = key else { return Ok(()) };
    let column = find(report, key)?;
    let mut rows = std::mem::take(&mut report.functions);
    sort_by(&mut rows, |row| figure(row, report, &column));
    report.functions = rows;
    Ok(())
}

/// Puts the functions whose figures in the column `key` differ most first.
pub fn sort_diff(diff: &mut Diff, key: Option<&str>) -> Result<()> {
    let Some(key) = key else { return Ok(()) };
    let column = find(&diff.old, key).and(find(&diff.new, key))?;
    let mut pairs = std::mem::take(&mut diff.functions);
    let changes = |Pair { old, new, .. }: &Pair| {
        (figure(new, &diff.new, &column) - figure(old, &diff.old, &column)).abs()
    };
    sort_by(&mut pairs, changes);
    diff.functions = pairs;
    Ok(())
}

fn figure(row: &Row, report: &Report, column: &str) -> f64 {
    values(row, report)[column].as_f64().unwrap_or(0.0)
}

/// No figure is below zero, so their bits are in the same order as they are.
fn sort_by<T>(items: &mut [T], figure: impl Fn(&T) -> f64) {
    items.sort_by_cached_key(|item| std::cmp::Reverse(figure(item).to_bits()));
}

/// `key` is a column of figures. It may leave out the unit, or be an event's name alone.
fn find(report: &Report, key: &str) -> Result<String> {
    let mut all = [usual(report), counted(report)].concat();
    all.retain(|name| !matches!(name.as_str(), "function" | "context"));
    let plain = key.replace(['-', ':', '.'], "_").to_ascii_lowercase();
    let (with_unit, of_event) = (format!("{plain}_{}", report.unit), format!("self_{plain}"));
    let mut meanings = [plain, with_unit, of_event].into_iter();
    meanings.find(|name| all.contains(name)).with_context(|| {
        let (file, all) = (&report.file, all.join(", "));
        format!("{file} has no column {key:?}: give --sort one of {all}")
    })
}
