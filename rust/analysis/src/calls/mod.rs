// SPDX-License-Identifier: GPL-2.0

//! Pairs function_graph's entries and exits into calls, and charges each the cycles that it ran.
//!
//! A *stretch* is the span between two consecutive events of one CPU. Its cycles, less any step of
//! the clock and less the tracer's cost, go to the innermost open call of the task that ran it. A
//! task that is off its CPU has no stretches, so it is charged nothing, and its open calls go with
//! it when it migrates. A call that cannot be charged exactly is still given, with a [`Doubt`],
//! unless events were lost while it was open.
//!
//! What is called cycles here is in the unit of the clock, or of a counted event: see [`Calls::unit`].

mod charge;
mod cost;
mod counts;
mod paths;
mod stack;
mod steps;
mod task;
mod trap_cost;
mod traps;
mod user;

pub use cost::{Cost, Cycles};
pub use counts::{Away, Hosted};
pub use paths::{is_landmark, Function, FunctionId, Path, PathId, Paths, Role};
pub use trap_cost::TrapCost;

use crate::overhead::Overhead;
use anyhow::Result;
use cost::Deduction;
use counts::Counting;
use paths::Cue;
use pmuclock_formats::sync::{Record, Timebase};
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::{Buffer, Context, Event, Item, TraceDat};
use rustc_hash::{FxHashMap, FxHashSet};
use stack::{Key, Stack};
use std::{collections::BTreeSet, ops::Range, rc::Rc};
use steps::Steps;
use user::{Survey, User};

/// The kernel traces no stack this deep, so only a damaged file has one.
const MAX_FRAMES: usize = 1024;

/// Why a call's cycles must not be used.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Doubt {
    /// An entry or an exit inside it has no partner.
    LostEvents,
    StoppedCounter,
    SwitchedClock,
    /// It left its CPU, and no `sched_switch` says when.
    UnseenSwitch,
    /// It is the idle task's, and no sync record gives the step on leaving idle.
    UnseenStep,
    /// It left its CPU, and raw stamps do not order what it did on the others.
    RawClock,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub cpu: u32,
    pub stamp: u64,
}

impl Moment {
    fn of(&Event { cpu, stamp, .. }: &Event) -> Self {
        Self { cpu, stamp }
    }
}

/// How calls are charged.
#[derive(Clone, Default)]
pub struct Method {
    /// Whether to leave the tracer's cost in, and to show the recording's own work.
    pub gross: bool,
    /// Functions to fold into their callers, besides those that the recording did.
    pub folded: BTreeSet<String>,
    /// For a guest's recording, what its host did with its CPUs.
    pub host: Option<Rc<dyn Hosted>>,
}

impl Method {
    /// The names of what is charged to each call beside the clock.
    pub fn counted<'a>(&self, trace: &'a TraceDat) -> Vec<&'a str> {
        match self.host {
            Some(_) => Away::UNITS.into(),
            None => trace.counted().iter().map(String::as_str).collect(),
        }
    }
}

/// A finished call. Callees come before their callers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub function: FunctionId,
    pub path: PathId,
    pub context: Context,
    /// See [`Path::periodic`].
    pub periodic: bool,
    /// If the call is not shown, then its caller's figures include it.
    pub role: Role,
    pub pid: u32,
    pub entry: Moment,
    pub exit: Moment,
    pub own: Cycles,
    pub total: Cost,
    /// `total`, less what inner calls of the same function have reported. Summed over a
    /// function's calls without doubt, it counts nothing twice.
    pub total_once: Cost,
    pub doubt: Option<Doubt>,
    /// Whether its total is only a guess, because much of it ran during a fold: see
    /// `Cycles::halved`.
    pub rough: bool,
    /// Whether it ran on more than one kind of core, whose cycles are not alike.
    pub mixed: bool,
}

/// What was amiss with a recording.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub events: u64,
    pub entries: u64,
    pub switches: u64,
    /// All that the traced tasks were seen to run, in calls and between them.
    pub ran: Cycles,
    /// Places where events are missing, and how many the kernel counted there.
    pub losses: u64,
    pub lost_events: u64,
    pub uncounted_losses: u64,
    /// Events that were taken for lost because their counts are missing.
    pub without_counts: u64,
    /// Entries and exits without a partner, as at a loss or at the recording's ends.
    pub unpaired: u64,
    pub has_sync: bool,
    /// Switches whose step is unknown. The stretch before each is charged to nobody.
    pub blind_switches: u64,
    pub stopped_cpus: BTreeSet<u32>,
    /// CPUs whose stamps were seen to leave the clock.
    pub switched_cpus: BTreeSet<u32>,
    /// Whether it is known which calls ended after a switch of the clock.
    pub switch_located: bool,
}

#[derive(Default)]
struct Cpu<'a> {
    steps: Option<Steps<'a>>,
    deduction: Deduction,
    /// The previous event, unless some were lost since.
    last: Option<Last>,
    /// The task that the last `sched_switch` named as next.
    next: Option<u32>,
    /// Whether that task has yet to call `finish_task_switch`.
    arriving: bool,
    /// Whether the task that the last `sched_switch` took off the CPU has exited.
    died: bool,
    /// The index in [`Calls::stacks`] of the previous event's task.
    stack: usize,
    switched_clock: bool,
    /// The end of the last stretch in which functions were being unhooked.
    unhooked: u64,
}

impl Cpu<'_> {
    /// Whether the previous event of this CPU, `number`, was the latest of the task `pid`.
    #[inline(always)]
    fn is_running(&self, stack: &Stack, number: u32, pid: u32) -> bool {
        self.last.is_some_and(|last| last.pid == pid)
            && stack.cpu == number
            && stack.key.is_some_and(|key| key.0 == pid)
    }
}

#[derive(Clone, Copy)]
struct Last {
    stamp: u64,
    count: u64,
    pid: u32,
    context: Context,
}

pub struct Calls<'a> {
    trace: &'a TraceDat,
    buffer: usize,
    layout: Layout,
    is_pmu: bool,
    /// Whether the stamps of different CPUs say nothing of their order.
    unordered: bool,
    /// Whether the file says that its clock was switched at some point.
    watch_clock: bool,
    /// Where the stamps after that switch lie, if the recorder could tell.
    switched_stamps: Option<Range<u64>>,
    /// By CPU number.
    cpus: Vec<Cpu<'a>>,
    stacks: Vec<Stack>,
    by_task: FxHashMap<Key, usize>,
    /// The stacks that no task has at present.
    spare: Vec<usize>,
    /// The end of the latest loss. A task that has not been seen since may have run during it.
    lost_until: Option<u64>,
    /// The tasks that did the recording, unless their work is to be shown.
    recorder: FxHashSet<u32>,
    /// The CPUs and stamps at which RCU's callbacks are the recorder's work.
    freeing: &'a [(u32, Range<u64>)],
    /// This is `None` if the recording has no regions or uprobed functions.
    user: Option<Box<User<'a>>>,
    /// The calls of the events that were counted beside the clock, if these are the clock's.
    counting: Option<Box<Counting<'a>>>,
    /// If these are the calls of a counted event, its count at the present item.
    count: Option<u64>,
    /// In a guest, how much of the present stretch its CPU did not run, and the error that its
    /// host's tracer adds to the stretch.
    away: (u64, u64),
    /// What [`Self::stretch`] gives.
    stretch: Cycles,
    /// Whether the clock stood still throughout the call that returned last.
    stood_still: bool,
    /// What the calls are charged: `cycles`, `instructions`, `ns`, or a counted event's name.
    pub unit: String,
    pub overhead: Overhead,
    pub paths: Paths,
    findings: Findings,
}

impl<'a> Calls<'a> {
    /// Prepares to find the calls in one of [`TraceDat::event_buffers`].
    pub fn new(trace: &'a TraceDat, buffer: usize, method: &Method) -> Result<Self> {
        Self::with_sync(trace, buffer, method, true)
    }

    /// Unless `reads_sync`, the caller reads the sync records, and hands them to [`Self::sync`].
    pub fn with_sync(
        trace: &'a TraceDat,
        buffer: usize,
        method: &Method,
        reads_sync: bool,
    ) -> Result<Self> {
        let survey = Survey::of(trace, buffer)?;
        let of = |event| Self::of(trace, buffer, method, reads_sync, &survey, event);
        Ok(Self {
            counting: Counting::new(trace, buffer, method, |index| of(Some(index)))?,
            ..of(None)?
        })
    }

    /// `event` is an index into [`Method::counted`], or `None` for the clock.
    fn of(
        trace: &'a TraceDat,
        buffer: usize,
        method: &Method,
        reads_sync: bool,
        survey: &Option<Rc<Survey<'a>>>,
        event: Option<usize>,
    ) -> Result<Self> {
        let (overhead, recorder) = match method.gross {
            true => Default::default(),
            // What the host counts for a guest has none of the guest's tracer in it.
            false if event.is_some() && method.host.is_some() => {
                (Overhead::default(), trace.recorder())
            }
            false => (Overhead::of(trace, buffer, event)?, trace.recorder()),
        };
        let folded = trace.note.iter().flat_map(|note| &note.lists.folded);
        let folded = folded.chain(&method.folded).cloned().collect();
        let own = &trace.buffers[buffer];
        let switched_stamps = trace.note.as_ref().and_then(|n| n.switched_stamps.clone());
        let mut findings = Findings::default();
        let net = trace.note.as_ref().filter(|_| !method.gross);
        let unit = event.map_or(own.unit(), |index| method.counted(trace)[index]);
        let is_wait = method.host.is_some() && unit == Away::WAIT;
        let mut cpus = Vec::new();
        for cpu in own.cpus() {
            cpus.resize_with(cpus.len().max(cpu as usize + 1), Cpu::default);
            let state = &mut cpus[cpu as usize];
            state.deduction = Deduction::new(&overhead, cpu, is_wait);
            if let Some(clock) = Timebase::named(&own.clock).filter(|clock| clock.is_pmu()) {
                let records = reads_sync.then(|| trace.sync_records(buffer, cpu));
                let steps = Steps::new(records.transpose()?, clock, net)?;
                findings.has_sync |= state.steps.insert(steps).any;
            }
        }
        let user = |survey| Box::new(User::new(survey, unit, &overhead, method.gross));
        let user = survey.clone().map(user);
        let mut paths = Paths::new(folded, method.gross);
        paths.sampled = net.is_some_and(|note| note.lists.sampled);
        Ok(Self {
            trace,
            buffer,
            layout: Layout::of(|system, name| trace.format_named(system, name))?,
            is_pmu: own.is_pmu(),
            unordered: is_unordered(own),
            watch_clock: own.is_pmu() && trace.clock_was_switched(buffer),
            switched_stamps,
            cpus,
            stacks: vec![Stack::default()],
            by_task: FxHashMap::default(),
            spare: Vec::new(),
            lost_until: None,
            recorder: recorder.into_iter().collect(),
            freeing: net.map_or(&[], |note| &note.freeing),
            counting: None,
            count: None,
            away: (0, 0),
            stretch: Cycles::default(),
            stood_still: false,
            unit: unit.into(),
            overhead,
            user,
            paths,
            findings,
        })
    }

    /// Takes the next item of [`TraceDat::events_of`], and gives the call that it finishes, if any.
    /// Other buffers' items are ignored.
    pub fn feed(&mut self, item: &Item) -> Result<Option<Call>> {
        self.feed_decoded(item, self.decode(item)?)
    }

    /// The kind that [`Self::feed_decoded`] takes with `item`.
    pub fn decode(&self, item: &Item) -> Result<Kind> {
        match item {
            Item::Event(event) if event.buffer == self.buffer => self.layout.decode(event.data),
            _ => Ok(Kind::Other),
        }
    }

    /// As [`Self::feed`], for an item whose kind is known.
    pub fn feed_decoded(&mut self, item: &Item, kind: Kind) -> Result<Option<Call>> {
        if self.counting.is_none() {
            return self.take(item, kind);
        }
        let mut counting = self.counting.take();
        let call = counting
            .as_mut()
            .map_or(Ok(None), |it| it.feed(self, item, kind));
        self.counting = counting;
        call
    }

    fn take(&mut self, item: &Item, kind: Kind) -> Result<Option<Call>> {
        match item {
            Item::Event(event) if event.buffer == self.buffer => self.event(event, kind),
            Item::Loss(loss) if loss.buffer == self.buffer => {
                self.findings.losses += 1;
                self.findings.uncounted_losses += u64::from(loss.count.is_none());
                let lost = &mut self.findings.lost_events;
                *lost = lost.saturating_add(loss.count.unwrap_or(0));
                self.lost_until = self.lost_until.max(Some(loss.until.max(loss.from)));
                let cpu = &mut self.cpus[loss.cpu as usize];
                (cpu.last, cpu.next, cpu.died) = (None, None, false);
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// Whether an item at `stamp` must wait for more of its CPU's sync records, if there are any.
    pub fn needs_sync(&self, cpu: u32, stamp: u64) -> bool {
        let steps = self.cpus[cpu as usize].steps.as_ref();
        steps.is_some_and(|steps| steps.needs_more(stamp))
    }

    /// Takes the next sync record of a CPU whose next item is at `stamp`.
    pub fn sync(&mut self, cpu: u32, record: Record, stamp: u64) -> Result<()> {
        for (calls, _) in self.counting.iter_mut().flat_map(|it| &mut it.events) {
            calls.sync(cpu, record, stamp)?;
        }
        let steps = self.cpus[cpu as usize].steps.as_mut();
        steps.map_or(Ok(()), |steps| steps.push(record, stamp))
    }

    /// The role of the call that an entry on `cpu` has just begun.
    pub fn role_on(&self, cpu: u32) -> Option<Role> {
        match &self.stacks[self.cpus[cpu as usize].stack] {
            stack if stack.runs_trap() => Some(Role::Recording),
            stack => Some(stack.frames.last()?.role),
        }
    }

    /// The innermost open call that is shown, of the task whose event on `cpu` was fed last. While
    /// an interrupt has a call open, it is never the call that was interrupted.
    pub fn path_on(&self, cpu: u32) -> Option<PathId> {
        let mut frames = self.stacks[self.cpus[cpu as usize].stack].frames.iter();
        let frame = frames.rfind(|frame| frame.role == Role::Shown || !frame.path.nested)?;
        (frame.role == Role::Shown).then_some(frame.id)
    }

    /// What the task of the event that was fed last ran between its CPU's previous event and that.
    pub fn stretch(&self) -> Cycles {
        self.stretch
    }

    /// What was amiss, if the recording ends here.
    pub fn findings(&self) -> Findings {
        let mut findings = self.findings.clone();
        let open: usize = self.stacks.iter().map(|stack| stack.frames.len()).sum();
        findings.unpaired += open as u64;
        findings.switch_located |= self.switched_stamps.is_some();
        findings
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, kind: Kind) -> Result<Option<Call>> {
        self.findings.events += 1;
        self.charge(event, kind)?;
        let (now, pid, context) = (Moment::of(event), event.pid(), event.context());
        self.cpus[event.cpu as usize].last = Some(Last {
            stamp: event.stamp,
            count: self.count.unwrap_or(0),
            pid,
            context,
        });
        if self.user.is_some() {
            if let Some(call) = self.intercept(event, kind)? {
                return Ok(call);
            }
        }
        let cpu = &mut self.cpus[event.cpu as usize];
        match kind {
            Kind::Entry { address, depth } => {
                self.task_on(now.cpu).enter(now, context, address, depth)
            }
            Kind::Exit {
                address,
                depth,
                called,
                returned,
            } => {
                if self.task_on(now.cpu).find(address, depth) {
                    return Ok(self.finish(event, returned.saturating_sub(called)));
                }
            }
            Kind::Switch {
                next,
                died,
                preempted,
            } => {
                self.findings.switches += 1;
                (cpu.next, cpu.arriving, cpu.died) = (Some(next), true, died);
                if preempted && self.recorder.contains(&next) {
                    self.stacks[cpu.stack].disown(Cue::Schedules, &cpu.deduction);
                }
            }
            Kind::Waking { pid } if self.recorder.contains(&pid) => {
                self.stacks[cpu.stack].disown(Cue::Wakes, &cpu.deduction)
            }
            Kind::Waking { .. } | Kind::Other => {}
        }
        Ok(None)
    }

    /// Ends the top frame of `event`'s task.
    #[inline(always)]
    fn finish(&mut self, event: &Event, wall_ns: u64) -> Option<Call> {
        let (mut task, mut call) = (self.task_on(event.cpu), None);
        task.finish(Moment::of(event), event.pid(), wall_ns, &mut |it| {
            call = Some(*it)
        });
        call
    }
}

/// Whether the stamps of a buffer's different CPUs say nothing of their order.
fn is_unordered(buffer: &Buffer) -> bool {
    buffer.clock == Timebase::RAW.name() && buffer.cpus().count() > 1
}
