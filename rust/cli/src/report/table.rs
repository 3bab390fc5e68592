// SPDX-License-Identifier: GPL-2.0

//! The report for a terminal.

use super::{
    counts::is_significant,
    diff::{Change, Diff, Pair},
    grouped,
    model::{Report, Row},
};

pub type Column<T> = (&'static str, fn(&T) -> String);
/// A column whose title and cells depend on the recording.
type AnyColumn = (String, Box<dyn Fn(&Row) -> String>);

const PARTS: [(&str, &str); 4] = [
    ("task", "function"),
    ("softirq", "function, in softirqs"),
    ("hardirq", "function, in interrupts"),
    ("nmi", "function, in NMIs"),
];

pub fn report(report: &Report, limit: usize) -> String {
    let columns: &[Column<Row>] = &[
        ("calls", |row| grouped(row.calls)),
        ("self", |row| of_calls(row, row.self_cycles)),
        ("±", |row| of_calls(row, row.self_error_cycles)),
        ("total", |row| of_calls(row, row.total_cycles)),
        ("±", |row| of_calls(row, row.total_error_cycles)),
        ("min", |row| of_calls(row, row.min_cycles)),
        ("median", |row| of_calls(row, row.median_cycles)),
        ("p99", |row| of_calls(row, row.p99_cycles)),
        ("max", |row| of_calls(row, row.max_cycles)),
        ("wall us", |row| {
            of_calls(row, row.wall_ns.saturating_add(500) / 1000)
        }),
    ];
    let usual = columns.iter().map(|&(title, cell)| boxed(title, cell));
    let columns = Vec::from_iter(usual.chain(counted(report)));
    let table = parts(&report.functions, |row| row, &columns, limit);
    preamble(report.captions(), &report.warnings) + &table + &folded(&report.folded, limit)
}

fn boxed(title: impl ToString, cell: impl Fn(&Row) -> String + 'static) -> AnyColumn {
    (title.to_string(), Box::new(cell))
}

/// The columns of the counted events. A tilde marks a figure that is inside its own error.
fn counted(report: &Report) -> impl Iterator<Item = AnyColumn> + '_ {
    let ipc = |row: &Row| match row.counts.ipc {
        Some([_, Some(total)]) => format!("{total:.2}"),
        _ => "-".into(),
    };
    let events = report.counts.events.iter().enumerate();
    let figures = events.flat_map(|(index, count)| {
        [("self", 0), ("total", 1)].map(|(name, which)| {
            boxed(format!("{name}_{}", count.unit), move |row| {
                let count = &row.counts.events[index];
                let figure = [count.own, count.total][which];
                let is_sure = is_significant(figure) || figure.error.cycles() == 0;
                format!(
                    "{}{}",
                    if is_sure { "" } else { "~" },
                    of_calls(row, figure.net)
                )
            })
        })
    });
    let ipc = report.counts.ipc.map(|_| boxed("IPC", ipc));
    ipc.into_iter().chain(figures)
}

pub fn diff(diff: &Diff, limit: usize) -> String {
    let columns: &[Column<Pair>] = &[
        ("calls", |pair| grouped(pair.new.calls)),
        ("change", |pair| change(pair.old.calls, pair.new.calls)),
        ("self", |pair| grouped(pair.new.self_cycles)),
        ("change", |pair| {
            let difference = change(pair.old.self_cycles, pair.new.self_cycles);
            judged(pair.self_change, difference)
        }),
        ("total", |pair| grouped(pair.new.total_cycles)),
        ("change", |pair| {
            let difference = change(pair.old.total_cycles, pair.new.total_cycles);
            judged(pair.total_change, difference)
        }),
        ("median", |pair| of_calls(&pair.new, pair.new.median_cycles)),
        ("change", |pair @ Pair { old, new, .. }| {
            match (old.calls, new.calls) {
                (0, 0) => "-".into(),
                (0, _) => "new".into(),
                (_, 0) => "gone".into(),
                _ => {
                    let ratio = new.median_cycles as f64 / old.median_cycles.max(1) as f64;
                    let verdict = pair.median_change();
                    judged(verdict, format!("{:+.1}%", 100.0 * (ratio - 1.0)))
                }
            }
        }),
    ];
    let table = parts(&diff.functions, |pair| &pair.new, columns, limit);
    preamble(diff.captions(), &diff.warnings) + &table + &folded(&diff.new.folded, limit)
}

pub fn preamble(captions: Vec<String>, warnings: &[String]) -> String {
    let mut text = captions.join("\n") + "\n";
    for warning in warnings {
        text += &format!("Warning: {warning}.\n");
    }
    text
}

/// Lays out one table for each context.
fn parts<T>(
    items: &[T],
    row: fn(&T) -> &Row,
    columns: &[(impl ToString, impl Fn(&T) -> String)],
    limit: usize,
) -> String {
    let part = |(context, heading)| {
        let items = Vec::from_iter(items.iter().filter(|item| row(item).context == context));
        let name = |item: &T| row(item).function.clone();
        lay_out(&items, columns, (heading, &name), limit)
    };
    PARTS.map(part).concat()
}

/// Lays out a table under an empty line, or nothing if there are no items. The names come last,
/// since they may be very long.
pub fn lay_out<T>(
    items: &[&T],
    columns: &[(impl ToString, impl Fn(&T) -> String)],
    (heading, name): (&str, &dyn Fn(&T) -> String),
    limit: usize,
) -> String {
    if items.is_empty() {
        return String::new();
    }
    let (shown, hidden) = items.split_at(limit.min(items.len()));
    let mut lines = vec![String::new(); 1 + shown.len()];
    for (title, cell) in columns {
        let cells = shown.iter().map(|item| cell(item));
        let cells = Vec::from_iter([title.to_string()].into_iter().chain(cells));
        let widths = cells.iter().map(|cell| cell.chars().count());
        let width = widths.max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!("{cell:>width$}  ");
        }
    }
    lines[0] += heading;
    for (line, item) in lines[1..].iter_mut().zip(shown) {
        *line += &name(item);
    }
    lines.extend((!hidden.is_empty()).then(|| more(hidden.len())));
    format!("\n{}\n", lines.join("\n"))
}

pub fn more(hidden: usize) -> String {
    format!("({} more: --limit 0 shows all)", grouped(hidden as u64))
}

/// Shows a dash in place of a figure if the function has no calls to take it from.
fn of_calls(row: &Row, figure: u64) -> String {
    match row.calls {
        0 => "-".into(),
        _ => grouped(figure),
    }
}

/// Shows a tilde in place of a difference that is too small to be called a change.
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
        count => format!(" {}", more(count)),
    };
    format!("\nFolded into their callers: {}{more}\n", shown.join(", "))
}

fn change(old: u64, new: u64) -> String {
    let sign = ["-", "", "+"][(new.cmp(&old) as i8 + 1) as usize];
    format!("{sign}{}", grouped(new.abs_diff(old)))
}
