// SPDX-License-Identifier: GPL-2.0

//! Every exit in a host's trace: how long its thread ran, slept and waited, and what it ran.

use crate::calls::{Calls, Cycles, Method, PathId, Paths};
use crate::overhead::Overhead;
use anyhow::Result;
use pmuclock_formats::tracedat::graph::Kind;
use pmuclock_formats::tracedat::kvm::{HostEvent, HostLayout, Interrupt, Reason};
use pmuclock_formats::tracedat::{Context, Event, Item, TraceDat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{mem, ops::Range};

/// One stay of a vCPU outside its guest. All figures are nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    pub start: u64,
    pub end: u64,
    pub reason: Reason,
    /// Where the guest was.
    pub address: u64,
    /// What its thread ran, without the tracer's cost, and the error of that.
    pub ran: u64,
    pub error: u64,
    pub asleep: u64,
    /// Whether the vCPU was halted in it, until an interrupt should come.
    pub halted: bool,
    /// How long its thread could have run but had no CPU, unless the recorder had that.
    pub waited: u64,
    /// What the host's tracer took just before and after it, in what seems to be the guest's time,
    /// and the error of that.
    pub margin: (u64, u64),
    served: Range<usize>,
    waits: Range<usize>,
}

impl Exit {
    /// How long it would have taken with no tracer and a CPU of its own.
    pub fn ns(&self) -> u64 {
        self.ran + self.asleep
    }
}

/// A time in which a vCPU's thread could have run, while the task `holder` had its CPU.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub start: u64,
    pub end: u64,
    pub holder: u32,
}

/// What a vCPU's thread was running.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Server {
    Call(PathId),
    /// No traced call, before the thread returned to its VMM.
    Kernel,
    /// No traced call, from then on.
    Vmm,
}

#[derive(Clone, Copy, Debug)]
pub struct Injection {
    pub cpu: u32,
    pub stamp: u64,
    pub tid: u32,
    pub interrupt: Interrupt,
}

pub struct Host {
    /// Each vCPU thread's exits, in order.
    pub threads: FxHashMap<u32, Vec<Exit>>,
    /// The times for which exits may be missing. They are in order, and do not overlap.
    pub gaps: Vec<Range<u64>>,
    pub injections: Vec<Injection>,
    pub paths: Paths,
    pub overhead: Overhead,
    layout: HostLayout,
    served: Vec<(Server, i64)>,
    waits: Vec<Wait>,
    commands: FxHashMap<u32, String>,
}

impl Host {
    /// `progress` gets the fraction that is done.
    pub fn read(
        trace: &TraceDat,
        buffer: usize,
        method: &Method,
        mut progress: impl FnMut(f64),
    ) -> Result<Self> {
        let mut reader = Reader {
            host: Self {
                threads: FxHashMap::default(),
                gaps: Vec::new(),
                injections: Vec::new(),
                paths: Paths::default(),
                overhead: Overhead::default(),
                layout: HostLayout::of(trace)?,
                served: Vec::new(),
                waits: Vec::new(),
                commands: FxHashMap::default(),
            },
            trace,
            calls: Calls::new(trace, buffer, method)?,
            recorder: FxHashSet::from_iter(trace.recorder().into_iter().filter(|_| !method.gross)),
            threads: FxHashMap::default(),
            waiting: Vec::new(),
            current: FxHashMap::default(),
        };
        let (mut events, mut count, mut last) = (trace.events_of(&[buffer])?, 0u16, 0);
        while let Some(item) = events.next()? {
            let kind = reader.calls.decode(&item)?;
            reader.calls.feed_decoded(&item, kind)?;
            match item {
                Item::Event(event) => {
                    last = event.stamp.max(last);
                    reader.event(&event, kind, last)?;
                }
                Item::Loss(loss) => reader.host.add_gap(loss.from..loss.until.max(loss.from)),
            }
            count = count.wrapping_add(1);
            if count == 0 {
                let (done, size) = events.progress();
                progress(done as f64 / size as f64);
            }
        }
        let (mut host, calls) = (reader.host, reader.calls);
        host.add_gap(last..u64::MAX);
        for (tid, mut thread) in reader.threads {
            thread
                .exits
                .retain(|exit| host.is_whole(exit.start, exit.end));
            host.threads.insert(tid, thread.exits);
        }
        (host.paths, host.overhead) = (calls.paths, calls.overhead);
        Ok(host)
    }

    fn add_gap(&mut self, mut gap: Range<u64>) {
        while let Some(last) = self.gaps.last().filter(|last| last.end >= gap.start) {
            gap = last.start.min(gap.start)..last.end.max(gap.end);
            self.gaps.pop();
        }
        self.gaps.push(gap);
    }

    /// Whether the trace has every event between these two times.
    pub fn is_whole(&self, from: u64, to: u64) -> bool {
        let next = self.gaps.partition_point(|gap| gap.end <= from);
        self.gaps.get(next).is_none_or(|gap| gap.start >= to)
    }

    pub fn reason(&self, reason: Reason) -> String {
        self.layout.name(reason)
    }

    /// What ran in an exit, and for how long. A figure may be below zero, by about its error.
    pub fn served(&self, exit: &Exit) -> &[(Server, i64)] {
        &self.served[exit.served.clone()]
    }

    pub fn waits(&self, exit: &Exit) -> &[Wait] {
        &self.waits[exit.waits.clone()]
    }

    /// The name of a [`Wait::holder`].
    pub fn command(&self, pid: u32) -> &str {
        let name = self.commands.get(&pid).map(String::as_str);
        name.unwrap_or("?")
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    Asleep,
    /// It is in the queue of this CPU.
    Waiting(u32),
}

/// The stretches between an entry and the next exit. The guest ran in the longest of them, and the
/// others are the host's last steps in and first steps out.
#[derive(Default)]
struct Stay {
    longest: u64,
    before: Cycles,
    from_longest: Cycles,
}

/// An exit that has not ended.
#[derive(Default)]
struct Open {
    exit: Exit,
    /// Some hosts take an interrupt first, or are even preempted, and report the exit afterwards.
    is_reported: bool,
    in_vmm: bool,
    cycles: Cycles,
}

#[derive(Default)]
struct Thread {
    exits: Vec<Exit>,
    state: State,
    /// The CPU that it last ran on, and whether a wake-up has yet to choose the next.
    cpu: u32,
    is_waking: bool,
    /// Up to when its sleep or its wait has been accounted for.
    since: u64,
    /// Its innermost open call.
    path: Option<PathId>,
    stay: Stay,
    open: Option<Open>,
    /// What the open exit has run, and its waits.
    served: FxHashMap<Server, i64>,
    waits: Vec<Wait>,
}

struct Reader<'a> {
    host: Host,
    trace: &'a TraceDat,
    calls: Calls<'a>,
    recorder: FxHashSet<u32>,
    /// The threads that have been seen to enter a guest.
    threads: FxHashMap<u32, Thread>,
    /// Those that are [`State::Waiting`].
    waiting: Vec<u32>,
    /// The task that each CPU runs.
    current: FxHashMap<u32, u32>,
}

impl Reader<'_> {
    fn event(&mut self, event: &Event, kind: Kind, now: u64) -> Result<()> {
        let (pid, decoded) = (event.pid(), self.host.layout.decode(event)?);
        if let Some(thread) = self.threads.get_mut(&pid) {
            thread.charge(self.calls.stretch());
            thread.path = self.calls.path_on(event.cpu);
            thread.cpu = event.cpu;
            let has_left = matches!(
                (decoded, kind),
                (Some(HostEvent::Exit { .. }), _) | (_, Kind::Switch { .. })
            );
            if thread.open.is_none() && (has_left || event.context() == Context::Hardirq) {
                thread.leave(now, &self.calls.overhead);
            }
            let open = thread.open.as_mut();
            match (decoded, open) {
                (Some(HostEvent::Exit { reason, address }), Some(open)) => {
                    (open.exit.reason, open.exit.address) = (reason, address);
                    open.is_reported = true;
                }
                (Some(HostEvent::ToVmm), Some(open)) => open.in_vmm = true,
                (Some(HostEvent::Resumes), Some(open)) => open.exit.halted = true,
                _ => {}
            }
        }
        match (decoded, kind) {
            (Some(HostEvent::Entry), _) => {
                self.change(pid, State::Running, now);
                let thread = self.threads.entry(pid).or_default();
                thread.enter(now, &self.calls.overhead, &mut self.host);
            }
            (Some(HostEvent::Injection(interrupt)), _) => self.host.injections.push(Injection {
                cpu: event.cpu,
                stamp: event.stamp,
                tid: pid,
                interrupt,
            }),
            (Some(HostEvent::Queued { pid, cpu, woken }), _) => self.queue(pid, cpu, woken, now),
            (_, Kind::Waking { pid }) => self.wake(pid, now),
            (
                _,
                Kind::Switch {
                    next, preempted, ..
                },
            ) => self.switch(event, next, preempted, now),
            _ => {}
        }
        Ok(())
    }

    /// A sleep ends when its wake-up begins. What follows, such as an idle CPU's waking, is a wait.
    fn wake(&mut self, tid: u32, now: u64) {
        if let Some(thread) = self
            .threads
            .get_mut(&tid)
            .filter(|it| it.state == State::Asleep)
        {
            thread.is_waking = true;
            let cpu = thread.cpu;
            self.change(tid, State::Waiting(cpu), now);
        }
    }

    fn queue(&mut self, tid: u32, cpu: u32, woken: bool, now: u64) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        match (thread.state, mem::take(&mut thread.is_waking)) {
            (State::Waiting(_), true) => thread.state = State::Waiting(cpu),
            (State::Waiting(old), false) if old != cpu => {
                self.change(tid, State::Waiting(cpu), now)
            }
            // Its wake-up began before it had left its CPU.
            (State::Asleep, _) if woken => self.change(tid, State::Waiting(cpu), now),
            _ => {}
        }
    }

    fn switch(&mut self, event: &Event, next: u32, preempted: bool, now: u64) {
        let (cpu, previous) = (event.cpu, event.pid());
        self.current.insert(cpu, previous);
        for index in 0..self.waiting.len() {
            let tid = self.waiting[index];
            if self.threads[&tid].state == State::Waiting(cpu) {
                self.account(tid, now);
                let name = event.text("prev_comm").filter(|_| previous != 0);
                self.host.commands.extend(name.map(|name| (previous, name)));
            }
        }
        let state = if preempted {
            State::Waiting(cpu)
        } else {
            State::Asleep
        };
        self.change(previous, state, now);
        self.change(next, State::Running, now);
        self.current.insert(cpu, next);
    }

    /// Does nothing unless `tid` runs a vCPU.
    fn change(&mut self, tid: u32, state: State, now: u64) {
        self.account(tid, now);
        if let Some(thread) = self.threads.get_mut(&tid) {
            if let State::Waiting(_) = mem::replace(&mut thread.state, state) {
                self.waiting.retain(|&other| other != tid);
            }
            self.waiting
                .extend(matches!(state, State::Waiting(_)).then_some(tid));
        }
    }

    /// Adds a thread's time off its CPU, until `now`, to its open exit.
    fn account(&mut self, tid: u32, now: u64) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        let start = mem::replace(&mut thread.since, now);
        match (thread.state, &mut thread.open) {
            (State::Asleep, Some(open)) => open.exit.asleep += now - start,
            (State::Waiting(cpu), Some(open)) if now > start => {
                let holder = self.current.get(&cpu).copied().unwrap_or(u32::MAX);
                if !self.recorder.contains(&holder) {
                    let name = if holder == 0 {
                        Some("idle")
                    } else {
                        self.trace.command(holder)
                    };
                    let known = self.host.commands.entry(holder);
                    known.or_insert_with(|| name.unwrap_or("?").into());
                    open.exit.waited += now - start;
                    thread.waits.push(Wait {
                        start,
                        end: now,
                        holder,
                    });
                }
            }
            _ => {}
        }
    }
}

fn error(cycles: Cycles, overhead: &Overhead) -> u64 {
    overhead
        .error(cycles.records, cycles.unsure, overhead.uneven)
        .cycles()
}

impl Thread {
    fn charge(&mut self, stretch: Cycles) {
        if let Some(open) = &mut self.open {
            open.cycles.add(stretch);
            let outside = if open.in_vmm {
                Server::Vmm
            } else {
                Server::Kernel
            };
            let server = self.path.map_or(outside, Server::Call);
            *self.served.entry(server).or_default() += stretch.net;
            return;
        }
        if stretch.gross > self.stay.longest {
            self.stay.longest = stretch.gross;
            self.stay.before.add(mem::take(&mut self.stay.from_longest));
        }
        self.stay.from_longest.add(stretch);
    }

    fn leave(&mut self, now: u64, overhead: &Overhead) {
        let tracer = |cycles: Cycles| {
            let cost = (cycles.gross as i64 - cycles.net).max(0) as u64;
            (cost, error(cycles, overhead))
        };
        let stay = mem::take(&mut self.stay);
        if let Some(previous) = self.exits.last_mut() {
            let (margin, more) = (previous.margin, tracer(stay.before));
            previous.margin = (margin.0 + more.0, margin.1 + more.1);
        }
        let open = self.open.insert(Open::default());
        (open.exit.start, open.exit.margin) = (now, tracer(stay.from_longest));
    }

    fn enter(&mut self, now: u64, overhead: &Overhead, host: &mut Host) {
        let Some(open) = self.open.take().filter(|open| open.is_reported) else {
            self.served.clear();
            return self.waits.clear();
        };
        let (served, waits) = (host.served.len(), host.waits.len());
        host.served.extend(self.served.drain());
        host.waits.append(&mut self.waits);
        self.exits.push(Exit {
            end: now,
            ran: open.cycles.net.max(0) as u64,
            error: error(open.cycles, overhead),
            served: served..host.served.len(),
            waits: waits..host.waits.len(),
            ..open.exit
        });
    }
}
