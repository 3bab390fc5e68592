// SPDX-License-Identifier: GPL-2.0

//! The report as CSV. Each column is a key of the JSON. A later release may add columns, but only
//! at the end.

use super::{
    diff::Diff,
    model::{Report, Row},
};
use serde_json::{json, Value};

const COLUMNS: &str = "function,calls,self_cycles,total_cycles,min_cycles,median_cycles,\
    p99_cycles,max_cycles,wall_ns,context,interrupt_cycles,gross_self_cycles,gross_total_cycles,\
    switches,migrations,left_out_calls,self_error_cycles,total_error_cycles";
/// These columns describe single calls, so they are empty for a function that has none.
const OF_ONE_CALL: [&str; 4] = ["min_cycles", "median_cycles", "p99_cycles", "max_cycles"];

pub fn report(report: &Report) -> String {
    let columns = Vec::from_iter(COLUMNS.split(','));
    let rows = report.functions.iter();
    let rows = String::from_iter(rows.map(|row| cells(row, &columns) + "\n"));
    format!("{COLUMNS}\n{rows}")
}

/// Each line has the new recording's columns, then the old one's, and then the verdicts.
pub fn diff(diff: &Diff) -> String {
    let new = Vec::from_iter(COLUMNS.split(','));
    let mut old = new.clone();
    old.retain(|&name| !matches!(name, "function" | "context"));
    let old_names = old.join(",old_");
    let mut text = format!("{COLUMNS},old_{old_names},self_change,total_change\n");
    for pair in &diff.functions {
        let [own, total] = [pair.self_change, pair.total_change].map(|it| cell(&json!(it)));
        text += &[cells(&pair.new, &new), cells(&pair.old, &old), own, total].join(",");
        text += "\n";
    }
    text
}

fn cells(row: &Row, columns: &[&str]) -> String {
    let values = json!(row);
    let cells = columns.iter().map(|name| match row.calls {
        0 if OF_ONE_CALL.contains(name) => String::new(),
        _ => cell(&values[name]),
    });
    Vec::from_iter(cells).join(",")
}

fn cell(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), quote)
}

/// Makes a name safe as one cell, which a spreadsheet will not take for a formula.
fn quote(name: &str) -> String {
    let is_formula = name.starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    match name.contains([',', '"']) {
        true => format!("\"{guard}{}\"", name.replace('"', "\"\"")),
        false => format!("{guard}{name}"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_text() {
        let quoted = ["f.isra.0", "=a(\"b\",c)", "@f"].map(super::quote);
        assert_eq!(quoted, ["f.isra.0", "\"'=a(\"\"b\"\",c)\"", "'@f"]);
    }
}
