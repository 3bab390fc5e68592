// SPDX-License-Identifier: GPL-2.0

//! `--slowest` for a terminal: the list of calls, the tree, and the times off the CPU.

use super::model::{Absences, Branch, Call, Calls, Figure, Node};
use crate::report::{
    grouped,
    table::{lay_out, more, preamble},
};
use std::{cmp::Reverse, collections::BTreeMap, iter};

/// The tree always shows this many of the functions whose own work differs most.
const CAUSES: usize = 3;

/// `limit` is how many functions the tree shows for their totals.
pub fn table(calls: &Calls, limit: usize) -> String {
    let mut text = preamble(calls.captions.clone(), &calls.warnings) + &list(calls);
    text += &tree(calls, limit);
    for (which, call) in [("slowest", &calls.calls[0]), ("typical", &calls.typical)] {
        text += &absences(which, &call.absences, limit);
    }
    text
}

fn list(calls: &Calls) -> String {
    let mut heading = vec![String::new()];
    heading.extend(
        calls
            .counters
            .iter()
            .flat_map(|name| [name.clone(), "±".into()]),
    );
    let rest = [
        "interrupts",
        "wall us",
        "asleep us",
        "preempted us",
        "time",
        "CPU",
        "task",
    ];
    heading.extend(rest.map(String::from));
    let ranked = (1..).map(|rank: u64| rank.to_string()).zip(&calls.calls);
    let all = ranked.chain([("typical".into(), &calls.typical)]);
    let rows = all.map(|(rank, call)| {
        let mut row = vec![rank];
        let totals = call.costs.iter().map(|cost| cost.total);
        row.extend(totals.flat_map(|total| [count(total.value), grouped(total.error)]));
        row.push(count(call.interrupts));
        row.extend([Some(call.wall_ns), call.asleep_ns, call.preempted_ns].map(microseconds));
        let seconds = |ns| format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000);
        row.push(call.time_ns.map_or("-".into(), |ns: u64| seconds(ns)));
        row.push(match call.cpu == call.last_cpu {
            true => call.cpu.to_string(),
            false => format!("{}>{}", call.cpu, call.last_cpu),
        });
        row.push(task(call));
        row
    });
    format!(
        "\nThe calls of {} with the most {} ({} of {}), and a typical one:{}",
        calls.function,
        calls.counters[calls.ranked_by],
        calls.calls.len(),
        grouped(calls.count),
        grid(iter::once(heading).chain(rows).collect())
    )
}

fn task(call: &Call) -> String {
    let mut text = format!("{}-{}", call.command, call.pid);
    if call.context != "task" {
        text += &format!(", in a {}", call.context);
    }
    if !call.arguments.is_empty() {
        text += &format!("  ({})", call.arguments.join(", "));
    }
    text.extend(call.returned.iter().map(|value| format!(" = {value}")));
    text
}

fn tree(calls: &Calls, limit: usize) -> String {
    let (nodes, by) = (&calls.tree, calls.ranked_by);
    let others = || (0..calls.counters.len()).filter(|&index| index != by);
    let left_cpu = nodes[0].slowest.switches + nodes[0].typical.switches > 0;
    let mut heading = Vec::from(
        [
            "calls",
            "slowest",
            "calls",
            "typical",
            "change",
            "self change",
        ]
        .map(String::from),
    );
    heading.extend(others().map(|index| format!("{} change", calls.counters[index])));
    heading.extend(left_cpu.then(|| "off CPU us".into()));
    heading.push("function".into());

    let shown = choose(nodes, by, limit);
    let mut rows = vec![heading];
    for &(index, depth) in &shown {
        let Node {
            slowest,
            typical,
            function,
            ..
        } = &nodes[index];
        let side = |branch: &Branch| match branch.calls {
            0 => ["-".into(), "-".into()],
            calls => [grouped(calls), count(branch.costs[by].total.value)],
        };
        let total = |at: usize| change(typical.costs[at].total, slowest.costs[at].total);
        let mut row = [side(slowest), side(typical)].concat();
        row.extend([
            total(by),
            change(typical.costs[by].own, slowest.costs[by].own),
        ]);
        row.extend(others().map(total));
        let away = |branch: &Branch| match branch.switches {
            0 => "-".into(),
            _ => microseconds(branch.off_cpu_ns),
        };
        row.extend(left_cpu.then(|| match slowest.switches + typical.switches {
            0 => String::new(),
            _ => format!("{} / {}", away(slowest), away(typical)),
        }));
        row.push(format!("{}{function}", "  ".repeat(depth)));
        rows.push(row);
    }
    let (unit, verdict) = (&calls.counters[by], verdict(calls));
    let mut text = format!(
        "\nThe slowest beside the typical one, in {unit}. {verdict}{}",
        grid(rows)
    );
    text.extend((shown.len() < nodes.len()).then(|| more(nodes.len() - shown.len()) + "\n"));
    text
}

/// Names the function whose own work differs most, wherever in the tree it was called.
fn verdict(calls: &Calls) -> String {
    let by = calls.ranked_by;
    let root = &calls.tree[0];
    let Some(whole) = difference(root.typical.costs[by].total, root.slowest.costs[by].total) else {
        return "They differ by no more than their errors.".into();
    };
    let mut sums = BTreeMap::<&str, i64>::new();
    for node in &calls.tree {
        let more = difference(node.typical.costs[by].own, node.slowest.costs[by].own);
        let sum = sums.entry(&node.function).or_default();
        *sum = sum.saturating_add(more.unwrap_or(0));
    }
    let whole = count(whole);
    match sums.into_iter().max_by_key(|&(_, sum)| sum) {
        Some((name, sum @ 1..)) => format!(
            "It took {whole} more, and {name} itself took {} more.",
            count(sum)
        ),
        _ => format!("It took {whole} more."),
    }
}

/// The nodes to show, with their depths, in the order of a walk from the root. Those that differ
/// most are kept, then those that cost most, and all that lead to one of them.
fn choose(nodes: &[Node], by: usize, limit: usize) -> Vec<(usize, usize)> {
    let weight = |&index: &usize| {
        let Node {
            slowest, typical, ..
        } = &nodes[index];
        let (new, old) = (slowest.costs[by].total, typical.costs[by].total);
        let differs = difference(old, new).map(i64::unsigned_abs);
        Reverse((differs, new.value.max(old.value)))
    };
    let mut ranked = Vec::from_iter(0..nodes.len());
    ranked.sort_by_key(weight);
    ranked.truncate(limit);
    // A long chain of callers differs by more than the callee at its end, which is the cause.
    let own = |index: usize| {
        let [new, old] = [&nodes[index].slowest, &nodes[index].typical].map(|it| it.costs[by].own);
        Some((Reverse(difference(old, new)?.unsigned_abs()), index))
    };
    let mut causes = Vec::from_iter((0..nodes.len()).filter_map(own));
    causes.sort_unstable();
    ranked.extend(causes.iter().take(CAUSES).map(|cause| cause.1));
    // The place where the slowest call was off its CPU for longest may have cost next to nothing.
    let absent = (0..nodes.len()).filter(|&index| nodes[index].slowest.switches > 0);
    let (mut absent, mut trail) = (Vec::from_iter(absent), 0);
    absent.sort_by_key(|&index| Reverse(nodes[index].slowest.off_cpu_ns));
    while let Some(&next) = absent.iter().find(|&&it| nodes[it].parent == Some(trail)) {
        trail = next;
    }

    let mut kept = vec![false; nodes.len()];
    for index in ranked.into_iter().chain([trail]) {
        iter::successors(Some(index), |&it| nodes[it].parent).for_each(|it| kept[it] = true);
    }
    let mut callees = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate().filter(|it| kept[it.0]) {
        if let Some(parent) = node.parent {
            callees[parent].push(index);
        }
    }
    let (mut walk, mut waiting) = (Vec::new(), vec![(0, 0)]);
    while let Some((index, depth)) = waiting.pop() {
        walk.push((index, depth));
        waiting.extend(callees[index].iter().rev().map(|&it| (it, depth + 1)));
    }
    walk
}

fn absences(which: &str, all: &[Absences], limit: usize) -> String {
    if all.is_empty() {
        return String::new();
    }
    let row = |Absences { cause, count, ns }: &Absences| {
        let within = |function: &Option<String>| {
            function
                .as_ref()
                .map(|name| format!(" in {name}"))
                .unwrap_or_default()
        };
        let what = match (&cause.waker, within(&cause.function)) {
            (_, place) if cause.preempted => format!("preempted{place}"),
            (None, place) => format!("asleep{place}; the recording lacks the wake-up"),
            (Some(waker), place) => {
                let who = match waker.command.as_ref().zip(waker.pid) {
                    Some((command, pid)) => format!("{command}-{pid}"),
                    None => format!("a {}", waker.context),
                };
                format!(
                    "asleep{place}, woken by {who} on CPU {}{}",
                    waker.cpu,
                    within(&waker.function)
                )
            }
        };
        vec![grouped(*count), microseconds(*ns), what]
    };
    let heading = ["times", "us", "why"].map(String::from).into();
    let rows = iter::once(heading).chain(all.iter().take(limit).map(row));
    let mut text = format!("\nThe {which} call left its CPU:{}", grid(rows.collect()));
    text.extend((all.len() > limit).then(|| more(all.len() - limit) + "\n"));
    text
}

/// Lays out rows of cells, of which the first has the headings.
fn grid(rows: Vec<Vec<String>>) -> String {
    let last = rows[0].len() - 1;
    let column = |at: usize| (&rows[0][at], move |row: &Vec<String>| row[at].clone());
    let columns = Vec::from_iter((0..last).map(column));
    let name = |row: &Vec<String>| row[last].clone();
    lay_out(
        &Vec::from_iter(&rows[1..]),
        &columns,
        (&rows[0][last], &name),
        usize::MAX,
    )
}

/// Gives `None` if the two are within their errors of each other.
fn difference(old: Figure, new: Figure) -> Option<i64> {
    let difference = new.value.saturating_sub(old.value);
    (difference.unsigned_abs() > old.error.saturating_add(new.error)).then_some(difference)
}

fn change(old: Figure, new: Figure) -> String {
    match difference(old, new) {
        None => "~".into(),
        Some(less @ ..0) => format!("-{}", grouped(less.unsigned_abs())),
        Some(more) => format!("+{}", count(more)),
    }
}

/// As in the report, a figure below zero is shown as 0.
fn count(value: i64) -> String {
    grouped(value.max(0) as u64)
}

fn microseconds(ns: Option<u64>) -> String {
    ns.map_or("?".into(), |ns| grouped(ns.saturating_add(500) / 1000))
}
