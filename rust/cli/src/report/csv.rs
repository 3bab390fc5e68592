// SPDX-License-Identifier: GPL-2.0

//! The report as CSV. A later release may add columns, at the end only.

use super::{
    diff::Diff,
    model::{Report, Row},
};

type Column = (&'static str, fn(&Row) -> String);

const COLUMNS: [Column; 18] = [
    ("function", |row| quote(&row.function)),
    ("calls", |row| row.calls.to_string()),
    ("self_cycles", |row| row.self_cycles.to_string()),
    ("total_cycles", |row| row.total_cycles.to_string()),
    ("min_cycles", |row| cell(row.measured(row.min_cycles))),
    ("median_cycles", |row| cell(row.measured(row.median_cycles))),
    ("p99_cycles", |row| cell(row.measured(row.p99_cycles))),
    ("max_cycles", |row| cell(row.measured(row.max_cycles))),
    ("wall_ns", |row| row.wall_ns.to_string()),
    ("context", |row| row.context.into()),
    ("interrupt_cycles", |row| row.interrupt_cycles.to_string()),
    ("gross_self_cycles", |row| row.gross_self_cycles.to_string()),
    ("gross_total_cycles", |row| {
        row.gross_total_cycles.to_string()
    }),
    ("switches", |row| row.switches.to_string()),
    ("migrations", |row| row.migrations.to_string()),
    ("left_out_calls", |row| row.left_out_calls.to_string()),
    ("self_error_cycles", |row| row.self_error_cycles.to_string()),
    ("total_error_cycles", |row| {
        row.total_error_cycles.to_string()
    }),
];

pub fn report(report: &Report) -> String {
    let rows = report.functions.iter().map(|row| cells(row, &COLUMNS));
    lines(names("", &COLUMNS), rows)
}

/// The new recording's columns, the old one's, and the verdicts.
pub fn diff(diff: &Diff) -> String {
    let mut old = COLUMNS.to_vec();
    old.retain(|column| !matches!(column.0, "function" | "context"));
    let rows = diff.functions.iter();
    let rows = rows.map(|pair| {
        let (new, old) = (cells(&pair.new, &COLUMNS), cells(&pair.old, &old));
        format!(
            "{new},{old},{},{}",
            pair.self_change.name(),
            pair.total_change.name()
        )
    });
    lines(
        names("", &COLUMNS) + "," + &names("old_", &old) + ",self_change,total_change",
        rows,
    )
}

fn names(prefix: &str, columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|column| format!("{prefix}{}", column.0))).join(",")
}

fn cells(row: &Row, columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|column| column.1(row))).join(",")
}

fn lines(header: String, rows: impl Iterator<Item = String>) -> String {
    rows.fold(header + "\n", |text, row| text + &row + "\n")
}

fn cell(figure: Option<u64>) -> String {
    figure.map(|figure| figure.to_string()).unwrap_or_default()
}

/// Keeps a name one cell, and keeps a spreadsheet from taking it for a formula.
fn quote(name: &str) -> String {
    let guard = if name.starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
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
