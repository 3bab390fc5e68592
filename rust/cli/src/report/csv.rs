// SPDX-License-Identifier: GPL-2.0

//! The report as CSV. Each column is a key of the JSON. A later release may add columns, but only
//! at the end.

use super::{
    columns,
    diff::Diff,
    model::{Report, Row},
};
use serde_json::{json, Value};

/// These columns describe single calls, so they are empty for a function that has none.
const OF_ONE_CALL: [&str; 4] = ["min_", "median_", "p99_", "max_"];

pub fn report(report: &Report) -> String {
    let names = [columns::usual(report), columns::counted(report)].concat();
    let line = |row| cells(row, report, &names).join(",") + "\n";
    names.join(",") + "\n" + &String::from_iter(report.functions.iter().map(line))
}

/// Each line has the new recording's usual columns, then the old one's, then the verdicts, and then
/// the counted events of each.
pub fn diff(diff: &Diff) -> String {
    let new = columns::usual(&diff.new);
    let mut old = columns::usual(&diff.old);
    old.retain(|name| !matches!(name.as_str(), "function" | "context"));
    let [new_counted, old_counted] = [&diff.new, &diff.old].map(columns::counted);
    let of_old = |names: &[String]| Vec::from_iter(names.iter().map(|name| format!("old_{name}")));
    let verdicts = vec!["self_change".into(), "total_change".into()];
    let names = [
        new.clone(),
        of_old(&old),
        verdicts,
        new_counted.clone(),
        of_old(&old_counted),
    ];
    let mut text = names.concat().join(",") + "\n";
    for pair in &diff.functions {
        let parts = [
            cells(&pair.new, &diff.new, &new),
            cells(&pair.old, &diff.old, &old),
            [pair.self_change, pair.total_change]
                .map(|it| cell(&json!(it)))
                .into(),
            cells(&pair.new, &diff.new, &new_counted),
            cells(&pair.old, &diff.old, &old_counted),
        ];
        text += &(parts.concat().join(",") + "\n");
    }
    text
}

fn cells(row: &Row, report: &Report, names: &[String]) -> Vec<String> {
    let values = columns::values(row, report);
    let is_of_one_call = |name: &str| OF_ONE_CALL.iter().any(|start| name.starts_with(start));
    let cells = names.iter().map(|name| match &values[name] {
        Value::Null => String::new(),
        _ if row.calls == 0 && is_of_one_call(name) => String::new(),
        value => cell(value),
    });
    cells.collect()
}

pub fn cell(value: &Value) -> String {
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
