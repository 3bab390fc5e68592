// SPDX-License-Identifier: GPL-2.0

//! The figures of `--slowest`. These types are also its JSON, which Documentation/slowest.md
//! specifies.

use crate::report::{model::Report, printable};
use pmuclock_analysis::calls::{Cycles, PathId, Paths};
use pmuclock_analysis::overhead::Overhead;
use pmuclock_analysis::slowest::{self, Absence, Single, Slowest, Spent, Waker};
use pmuclock_formats::tracedat::{Context, TraceDat};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Calls {
    format: u32,
    pub function: String,
    /// How many of its calls the recording has.
    pub count: u64,
    /// The clock's unit, and then the counted events. Every list of costs is in this order.
    pub counters: Vec<String>,
    /// The index of the counter by which the calls are ranked.
    pub ranked_by: usize,
    pub warnings: Vec<String>,
    pub calls: Vec<Call>,
    pub typical: Call,
    pub tree: Vec<Node>,
    #[serde(skip)]
    pub captions: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Figure {
    /// It may be below zero, by about its error.
    pub value: i64,
    pub error: u64,
}

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    #[serde(rename = "self")]
    pub own: Figure,
    pub total: Figure,
}

#[derive(Serialize)]
pub struct Call {
    pub time_ns: Option<u64>,
    pub stamp: u64,
    pub pid: u32,
    pub command: String,
    pub context: &'static str,
    pub cpu: u32,
    pub last_cpu: u32,
    pub arguments: Vec<String>,
    pub returned: Option<String>,
    pub costs: Vec<Cost>,
    pub interrupts: i64,
    pub wall_ns: u64,
    /// These are `None` if the time of some switch is unknown.
    pub asleep_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub absences: Vec<Absences>,
}

/// The times that a call left its CPU for one cause.
#[derive(Serialize)]
pub struct Absences {
    #[serde(flatten)]
    pub cause: Cause,
    pub count: u64,
    pub ns: Option<u64>,
}

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Cause {
    pub preempted: bool,
    pub function: Option<String>,
    pub waker: Option<Source>,
}

/// A task that woke another, or an interrupt that did.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Source {
    pub context: &'static str,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub cpu: u32,
    pub function: Option<String>,
}

#[derive(Serialize)]
pub struct Node {
    pub function: String,
    pub parent: Option<usize>,
    pub slowest: Branch,
    pub typical: Branch,
}

#[derive(Serialize)]
pub struct Branch {
    pub calls: u64,
    pub costs: Vec<Cost>,
    pub switches: u64,
    pub off_cpu_ns: Option<u64>,
}

impl Calls {
    pub fn new(
        trace: &TraceDat,
        found: &Slowest,
        counters: &[String],
        ranked_by: usize,
        count: u64,
        report: Report,
    ) -> Self {
        let name = |function: u32| printable(&found.paths.functions[function as usize].name);
        let branch = |branch: &slowest::Branch, root: &Single| {
            let timed = root.absences.iter().all(|it| it.ns().is_some());
            Branch {
                calls: branch.calls,
                costs: costs(&branch.spent, &found.overheads),
                switches: branch.absences,
                off_cpu_ns: timed.then_some(branch.absent_ns),
            }
        };
        let node = |node: &slowest::Node| Node {
            function: name(node.function),
            parent: node.parent,
            slowest: branch(&node.branches[0], &found.calls[0]),
            typical: branch(&node.branches[1], &found.typical),
        };
        let call = |single| Call::new(trace, found, single);
        Self {
            format: FORMAT,
            function: name(found.typical.chosen.call.function),
            count,
            counters: counters.iter().map(|name| printable(name)).collect(),
            ranked_by,
            calls: found.calls.iter().map(call).collect(),
            typical: call(&found.typical),
            tree: found.tree.iter().map(node).collect(),
            captions: report.captions(),
            warnings: report.warnings,
        }
    }
}

impl Call {
    fn new(trace: &TraceDat, found: &Slowest, single: &Single) -> Self {
        let call = &single.chosen.call;
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for absence in &single.absences {
            let cause = Cause::of(absence, trace, &found.paths);
            causes.entry(cause).or_default().push(absence);
        }
        let absences = causes.into_iter().map(|(cause, all)| Absences {
            cause,
            count: all.len() as u64,
            ns: length(all.into_iter()),
        });
        let mut absences = Vec::from_iter(absences);
        absences.sort_by_key(|it| Reverse((it.ns, it.count)));
        let away = |preempted| {
            length(
                single
                    .absences
                    .iter()
                    .filter(|it| it.preempted == preempted),
            )
        };
        let hex = |register: &u64| format!("{register:#x}");
        Self {
            time_ns: single.began_ns,
            stamp: call.entry.stamp,
            pid: call.pid,
            command: command(trace, call.pid),
            context: call.context.name(),
            cpu: call.entry.cpu,
            last_cpu: call.exit.cpu,
            arguments: single.arguments.iter().map(hex).collect(),
            returned: single.chosen.returned.as_ref().map(hex),
            costs: costs(&single.chosen.spent, &found.overheads),
            interrupts: call.total.interrupts,
            wall_ns: call.total.wall_ns,
            asleep_ns: away(false),
            preempted_ns: away(true),
            absences,
        }
    }
}

impl Cause {
    fn of(absence: &Absence, trace: &TraceDat, paths: &Paths) -> Self {
        let source = |waker: Waker| {
            let pid = (waker.context == Context::Task).then_some(waker.pid);
            Source {
                context: waker.context.name(),
                pid,
                command: pid.map(|pid| command(trace, pid)),
                cpu: waker.cpu,
                function: telling(waker.path, paths),
            }
        };
        Self {
            preempted: absence.preempted,
            function: telling(absence.path, paths),
            waker: absence.waker.map(source),
        }
    }
}

/// The innermost function of a path that is not merely the scheduler's way to sleep or to wake.
fn telling(path: Option<PathId>, paths: &Paths) -> Option<String> {
    const MACHINERY: [&str; 9] = [
        "schedule",
        "io_schedule",
        "preempt_schedule",
        "cond_resched",
        "try_to_wake_up",
        "wake_up",
        "default_wake_function",
        "autoremove_wake_function",
        "traceiter_",
    ];
    let functions = paths.upward(path).map(|path| path.function as usize);
    let names = Vec::from_iter(functions.map(|id| paths.functions[id].name.as_str()));
    let is_machinery = |name: &str| {
        let name = name.trim_start_matches('_');
        MACHINERY.iter().any(|start| name.starts_with(start))
    };
    let name = names.iter().find(|name| !is_machinery(name));
    name.or(names.last()).map(|name| printable(name))
}

fn length<'a>(mut absences: impl Iterator<Item = &'a Absence>) -> Option<u64> {
    absences.try_fold(0u64, |sum, it| Some(sum.saturating_add(it.ns()?)))
}

fn command(trace: &TraceDat, pid: u32) -> String {
    printable(
        trace
            .command(pid)
            .unwrap_or(if pid == 0 { "idle" } else { "?" }),
    )
}

fn costs(spent: &[Spent], overheads: &[Overhead]) -> Vec<Cost> {
    let cost = |(spent, overhead): (&Spent, &Overhead)| {
        let figure = |cycles: Cycles| {
            let error = overhead.error(cycles.records, cycles.unsure, overhead.uneven);
            Figure {
                value: cycles.net,
                error: error.cycles(),
            }
        };
        Cost {
            own: figure(spent.own),
            total: figure(spent.total),
        }
    };
    spent.iter().zip(overheads).map(cost).collect()
}
