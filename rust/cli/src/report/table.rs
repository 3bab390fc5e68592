// SPDX-License-Identifier: GPL-2.0

//! The report for a terminal.

use super::{
    diff::{Change, Diff, Pair},
    grouped,
    model::{Report, Row},
};

type Column<T> = (&'static str, fn(&T) -> String);

const PARTS: [(&str, &str); 4] = [
    ("task", "function"),
    ("softirq", "function, in softirqs"),
    ("hardirq", "function, in interrupts"),
    ("nmi", "function, in NMIs"),
];

pub fn report(report: &Report, limit: usize) -> String {
    let columns: &[Column<Row>] = &[
        ("calls", |row| grouped(row.calls)),
        ("self", |row| figure(row.measured(row.self_cycles))),
        ("±", |row| figure(row.measured(row.self_error_cycles))),
        ("total", |row| figure(row.measured(row.total_cycles))),
        ("±", |row| figure(row.measured(row.total_error_cycles))),
        ("min", |row| figure(row.measured(row.min_cycles))),
        ("median", |row| figure(row.measured(row.median_cycles))),
        ("p99", |row| figure(row.measured(row.p99_cycles))),
        ("max", |row| figure(row.measured(row.max_cycles))),
        ("wall us", |row| {
            figure(row.measured(row.wall_ns.saturating_add(500) / 1000))
        }),
    ];
    let table = parts(&report.functions, |row| row, columns, limit);
    preamble(report.captions(), &report.warnings) + &table + &folded(&report.folded, limit)
}

pub fn diff(diff: &Diff, limit: usize) -> String {
    let columns: &[Column<Pair>] = &[
        ("calls", |pair| grouped(pair.new.calls)),
        ("change", |pair| change(pair.old.calls, pair.new.calls)),
        ("self", |pair| grouped(pair.new.self_cycles)),
        ("change", |pair| {
            judged(
                pair.self_change,
                change(pair.old.self_cycles, pair.new.self_cycles),
            )
        }),
        ("total", |pair| grouped(pair.new.total_cycles)),
        ("change", |pair| {
            judged(
                pair.total_change,
                change(pair.old.total_cycles, pair.new.total_cycles),
            )
        }),
        ("median", |pair| {
            figure(pair.new.measured(pair.new.median_cycles))
        }),
        ("change", |Pair { old, new, .. }| {
            match (old.calls, new.calls) {
                (0, 0) => "-".into(),
                (0, _) => "new".into(),
                (_, 0) => "gone".into(),
                _ => {
                    let ratio = new.median_cycles as f64 / old.median_cycles.max(1) as f64;
                    let error = |row: &Row| row.total_error_cycles.div_ceil(row.calls);
                    let margin = error(old).saturating_add(error(new));
                    let verdict = Change::between(old.median_cycles, new.median_cycles, margin);
                    judged(verdict, format!("{:+.1}%", 100.0 * (ratio - 1.0)))
                }
            }
        }),
    ];
    let table = parts(&diff.functions, |pair| &pair.new, columns, limit);
    let captions = [
        diff.old.captions(),
        diff.new.captions(),
        vec![diff.verdict_line()],
    ]
    .concat();
    preamble(captions, &diff.warnings) + &table + &folded(&diff.new.folded, limit)
}

fn preamble(captions: Vec<String>, warnings: &[String]) -> String {
    let mut text = captions.join("\n") + "\n";
    for warning in warnings {
        text += &format!("Warning: {warning}.\n");
    }
    text
}

/// A table for each context. The name comes last, since its length has no bound.
fn parts<T>(items: &[T], row: fn(&T) -> &Row, columns: &[Column<T>], limit: usize) -> String {
    let mut text = String::new();
    for (context, heading) in PARTS {
        let items = Vec::from_iter(items.iter().filter(|item| row(item).context == context));
        if items.is_empty() {
            continue;
        }
        let (shown, hidden) = items.split_at(limit.min(items.len()));
        let mut lines = vec![String::new(); 1 + shown.len()];
        for (title, cell) in columns {
            let cells = shown.iter().map(|item| cell(item));
            let cells = Vec::from_iter([title.to_string()].into_iter().chain(cells));
            let width = cells
                .iter()
                .map(|cell| cell.chars().count())
                .max()
                .unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &format!("{cell:>width$}  ");
            }
        }
        let names = shown.iter().map(|item| row(item).function.as_str());
        text += "\n";
        for (line, name) in lines.iter().zip([heading].into_iter().chain(names)) {
            text += &format!("{line}{name}\n");
        }
        if !hidden.is_empty() {
            text += &format!(
                "({} more: --limit 0 shows all)\n",
                grouped(hidden.len() as u64)
            );
        }
    }
    text
}

fn figure(figure: Option<u64>) -> String {
    figure.map_or("-".into(), grouped)
}

/// A difference inside its margin is not shown.
fn judged(verdict: Change, difference: String) -> String {
    match verdict {
        Change::None => "~".into(),
        _ => difference,
    }
}

fn folded(names: &[String], limit: usize) -> String {
    let (shown, hidden) = names.split_at(limit.min(names.len()));
    let more = match hidden.len() {
        _ if names.is_empty() => return String::new(),
        0 => String::new(),
        count => format!(" ({count} more: --limit 0 shows all)"),
    };
    format!("\nFolded into their callers: {}{more}\n", shown.join(", "))
}

fn change(old: u64, new: u64) -> String {
    let sign = ["-", "", "+"][(new.cmp(&old) as i8 + 1) as usize];
    format!("{sign}{}", grouped(new.abs_diff(old)))
}
