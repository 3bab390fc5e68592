// SPDX-License-Identifier: GPL-2.0

//! Finds when the chosen calls' tasks were off their CPUs, and who woke them.

use super::{choice::Chosen, clock::Clock};
use crate::calls::{Call, Moment, PathId, Paths};
use anyhow::Result;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::{Context, Event, TraceDat};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waker {
    /// The task that was current. It did the waking only if `context` is [`Context::Task`].
    pub pid: u32,
    pub cpu: u32,
    pub context: Context,
    /// The innermost call that it was in, if that was traced.
    pub path: Option<PathId>,
}

/// An event's stamp, and its time if it has one.
#[derive(Clone, Copy, Debug)]
struct When {
    stamp: u64,
    ns: Option<u64>,
}

/// A stretch between a task's switch out and its next switch in.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    /// Whether the task could have gone on running. Otherwise it slept.
    pub preempted: bool,
    /// The innermost call that it was in.
    pub path: Option<PathId>,
    pub waker: Option<Waker>,
    left: When,
    returned: When,
}

impl Absence {
    /// How long it lasted, with any wait for a CPU after the wake-up.
    pub fn ns(&self) -> Option<u64> {
        Some(self.returned.ns?.saturating_sub(self.left.ns?))
    }
}

#[derive(Default)]
struct Task {
    /// Its current absence, whose `returned` is not known yet.
    away: Option<Absence>,
    absences: Vec<Absence>,
    wakings: Vec<(When, Waker)>,
}

/// A task's id, with its CPU if it is an idle task.
type Key = (u32, Option<u32>);

fn key(pid: u32, cpu: u32) -> Key {
    (pid, (pid == 0).then_some(cpu))
}

pub(super) struct Absences<'a> {
    layout: Layout,
    clock: Clock<'a>,
    tasks: FxHashMap<Key, Task>,
}

impl<'a> Absences<'a> {
    pub fn new(trace: &'a TraceDat, buffer: usize, chosen: &[Chosen]) -> Result<Self> {
        let calls = chosen.iter().map(|chosen| &chosen.call);
        let switched = calls.filter(|call| call.total.switches > 0);
        let task = |call: &Call| (key(call.pid, call.entry.cpu), Task::default());
        Ok(Self {
            layout: Layout::of(|system, name| trace.format_named(system, name))?,
            clock: Clock::new(trace, buffer)?,
            tasks: switched.map(task).collect(),
        })
    }

    /// Takes each event, and the innermost call that is open at it.
    pub fn see(&mut self, event: &Event, path: Option<PathId>, paths: &Paths) -> Result<()> {
        let (cpu, stamp) = (event.cpu, event.stamp);
        let mut now = || {
            self.clock
                .of(Moment { cpu, stamp })
                .map(|ns| When { stamp, ns })
        };
        match self.layout.decode(event.data)? {
            Kind::Switch {
                next, preempted, ..
            } => {
                if let Some(task) = self.tasks.get_mut(&key(event.pid(), cpu)) {
                    let left = now()?;
                    task.away = Some(Absence {
                        preempted,
                        path,
                        waker: None,
                        left,
                        returned: left,
                    });
                }
                if let Some(task) = self.tasks.get_mut(&key(next, cpu)) {
                    let returned = now()?;
                    let away = task.away.take();
                    task.absences
                        .extend(away.map(|away| Absence { returned, ..away }));
                }
            }
            Kind::Waking { pid } => {
                if let Some(task) = self.tasks.get_mut(&key(pid, cpu)) {
                    let (pid, context) = (event.pid(), event.context());
                    // The call that an untraced interrupt hit is not the one that did the waking.
                    let path = path.filter(|&path| paths.paths[path as usize].context == context);
                    task.wakings.push((
                        now()?,
                        Waker {
                            pid,
                            cpu,
                            context,
                            path,
                        },
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives each sleep its waker.
    pub fn finish(mut self) -> Self {
        self.tasks.values_mut().for_each(Task::find_wakers);
        self
    }

    /// The absences of one of the chosen calls.
    pub fn during(&self, call: &Call) -> &[Absence] {
        let task = self.tasks.get(&key(call.pid, call.entry.cpu));
        let Some(Task { absences, .. }) = task.filter(|_| call.total.switches > 0) else {
            return &[];
        };
        let before = |stamp| absences.partition_point(|absence| absence.left.stamp < stamp);
        let range = before(call.entry.stamp)..before(call.exit.stamp);
        absences.get(range).unwrap_or_default()
    }
}

impl Task {
    /// The clock puts a wake-up before the switch that it leads to. But if the waker's CPU is
    /// behind, its stamp may also be below those of earlier sleeps. So of the wake-ups whose stamps
    /// are early enough, a sleep gets the one that is nearest to it in time.
    fn find_wakers(&mut self) {
        let ends = self.absences.iter().flat_map(|it| [it.left, it.returned]);
        let mut all = ends.chain(self.wakings.iter().map(|waking| waking.0));
        let timed = all.all(|when| when.ns.is_some());
        let at = |when: When| when.ns.filter(|_| timed).unwrap_or(when.stamp);
        self.wakings.sort_by_key(|waking| at(waking.0));
        let mut unused = &self.wakings[..];
        for sleep in self.absences.iter_mut().filter(|it| !it.preempted) {
            let (from, until) = (at(sleep.left), at(sleep.returned));
            // Times are estimates, so the right one may seem to come just after the sleep.
            let split = unused.partition_point(|waking| at(waking.0) <= until);
            let around = split.saturating_sub(2)..unused.len().min(split + 1);
            let possible = around.filter(|&index| unused[index].0.stamp <= sleep.returned.stamp);
            let distance = |&index: &usize| {
                let time = at(unused[index].0);
                from.saturating_sub(time).max(time.saturating_sub(until))
            };
            if let Some(index) = possible.rev().min_by_key(distance) {
                sleep.waker = Some(unused[index].1);
                unused = &unused[index + 1..];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sleeps and wake-ups are given by `(stamp, ns)`. A waker is named by its place in `wakings`.
    fn wakers(sleeps: &[[(u64, u64); 2]], wakings: &[(u64, u64)]) -> Vec<Option<u32>> {
        let when = |(stamp, ns)| When {
            stamp,
            ns: Some(ns),
        };
        let (cpu, context, path) = (0, Context::Task, None);
        let sleep = |&[left, returned]: &[_; 2]| Absence {
            preempted: false,
            path,
            waker: None,
            left: when(left),
            returned: when(returned),
        };
        let waking = |(pid, &at)| {
            (
                when(at),
                Waker {
                    pid,
                    cpu,
                    context,
                    path,
                },
            )
        };
        let mut task = Task {
            away: None,
            absences: sleeps.iter().map(sleep).collect(),
            wakings: (0..).zip(wakings).map(waking).collect(),
        };
        task.find_wakers();
        task.absences.iter().map(|it| Some(it.waker?.pid)).collect()
    }

    #[test]
    fn each_sleep_gets_the_wake_up_that_ended_it() {
        let sleeps = [[(100, 10), (200, 20)], [(300, 30), (400, 40)]];
        // The second waker's CPU is far behind.
        assert_eq!(wakers(&sleeps, &[(5, 35), (150, 15)]), [Some(1), Some(0)]);
        // One comes before the task has left its CPU, and the other's time is estimated too late.
        assert_eq!(wakers(&sleeps, &[(90, 9), (390, 41)]), [Some(0), Some(1)]);
        // The first found the task still running, and kept it from sleeping.
        assert_eq!(wakers(&sleeps, &[(50, 5), (150, 15)]), [Some(1), None]);
        assert_eq!(wakers(&sleeps, &[(350, 35)]), [None, Some(0)]);
    }
}
