// SPDX-License-Identifier: GPL-2.0

//! Regions and uprobed functions, as frames beneath the kernel's calls on a task's stack.
//!
//! Such a *user frame* opens and closes at a mark. The trap around the mark opens no frames: its
//! cycles are the recording's own. So a mark always finds a user frame, or none, on top.

use super::stack::{Frame, Stack, USER};
use super::traps::{Root, Roots};
use super::{Call, Calls, Cue, Cycles, FunctionId, Moment, Paths, Role, MAX_FRAMES};
use crate::overhead::Overhead;
use crate::timeline::Converter;
use anyhow::Result;
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::marks::{Code, Mark, MarkLayout, Trap};
use pmuclock_formats::tracedat::{Context, Event, Item, Measurement, SyncRecords, TraceDat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::hash_map::Entry, rc::Rc};

/// The kernel's `MAX_URETPROBE_DEPTH`. It does not report the return of a call that is any deeper.
const MOST_FUNCTIONS: usize = 64;
/// A return leaves the stack pointer at most this far above where the entry found it.
const RETURN_ADDRESS: u64 = 8;
/// A region's frame has this in the place of a stack pointer.
const NO_STACK: u64 = 0;

/// What is known of a recording's marks before its events are charged.
pub(super) struct Survey<'a> {
    trace: &'a TraceDat,
    buffer: usize,
    layout: MarkLayout,
    roots: Vec<Root>,
    /// A user frame must not share a row with a function of one of these names.
    kernel: FxHashSet<&'a str>,
}

impl<'a> Survey<'a> {
    /// Reads the whole buffer, unless the file says that it has no marks.
    pub fn of(trace: &'a TraceDat, buffer: usize) -> Result<Option<Rc<Self>>> {
        let marks = MarkLayout::of(|system, name| trace.format_named(system, name).cloned())?;
        let note = trace.note.as_ref();
        let had_regions = note.is_none_or(|note| note.lists.user.has_regions || !note.complete);
        if !(marks.has_probes() || (marks.has_regions() && had_regions)) {
            return Ok(None);
        }
        let layout = Layout::of(|system, name| trace.format_named(system, name))?;
        let mut roots = Roots::new(&trace.symbols, marks.has_probes());
        let unordered = super::is_unordered(&trace.buffers[buffer]);
        let mut events = trace.events_of(&[buffer])?;
        while let Some(item) = events.next()? {
            let Item::Event(event) = item else {
                roots.skip();
                continue;
            };
            let kind = layout.decode(event.data)?;
            let is_mark = matches!(kind, Kind::Other) && marks.decode(event.data)?.is_some();
            let task = (event.pid(), unordered.then_some(event.cpu));
            roots.add(task, event.context(), kind, is_mark);
        }
        Ok(Some(Rc::new(Self {
            trace,
            buffer,
            layout: marks,
            roots: roots.found,
            kernel: trace.symbols.names().collect(),
        })))
    }
}

/// What is taken out of a frame for one trap, and the error of that.
#[derive(Clone, Copy, Default)]
struct Price(f64, f64);

/// One CPU's sync records, as far as they have been read in order to find the time of its marks.
struct WallClock<'a> {
    records: SyncRecords<'a>,
    converter: Converter,
    reached: u64,
}

pub(super) struct User<'a> {
    pub survey: Rc<Survey<'a>>,
    /// How many roots have begun.
    roots: usize,
    /// For a region and for a function: what its end costs it, and what its begin costs its caller.
    prices: [[Price; 2]; 2],
    step: Price,
    /// The fraction of a cycle that the previous price left over.
    carry: f64,
    /// Whether a frame's own cycles include hooks that left no record.
    hides_calls: bool,
    /// Whether the latest event was a mark.
    was_mark: bool,
    regions: FxHashMap<Box<[u8]>, FunctionId>,
    functions: FxHashMap<u32, FunctionId>,
    clocks: FxHashMap<u32, WallClock<'a>>,
}

impl<'a> User<'a> {
    /// `unit` is what is being counted. With `gross`, nothing is taken out.
    pub fn new(survey: Rc<Survey<'a>>, unit: &str, overhead: &Overhead, gross: bool) -> Self {
        let noted = survey.trace.note.as_ref().map(|note| &note.lists.user);
        let measured = |trap| {
            let costs = noted.into_iter().flat_map(|noted| &noted.costs);
            let costs = costs.filter(move |(key, _)| key.0 == unit && key.1 == trap);
            Measurement::pool(costs.map(|entry| entry.1))
        };
        // Where a trap was not measured, it lies between nothing and the cost of a traced call.
        let guess = overhead.typical.per_call() / 2.0;
        let prices = |trap| match measured(trap) {
            _ if gross => [Price::default(); 2],
            Some(cost) => [cost.inside, cost.outside].map(|cycles| Price(cycles, cost.error)),
            None => [Price(guess, guess); 2],
        };
        let [region, function, stepped] = Trap::ALL.map(prices);
        Self {
            roots: 0,
            prices: [region, function],
            step: Price((stepped[0].0 - function[0].0).max(0.0), stepped[0].1),
            carry: 0.0,
            hides_calls: !gross && noted.is_some_and(|noted| noted.hides_calls),
            was_mark: false,
            regions: FxHashMap::default(),
            functions: FxHashMap::default(),
            clocks: FxHashMap::default(),
            survey,
        }
    }

    /// Says what the next root is. Call it for every entry at depth 0.
    fn next_root(&mut self) -> Root {
        self.roots += 1;
        let root = self.survey.roots.get(self.roots - 1);
        root.copied().unwrap_or_default()
    }

    /// Takes the cost of entering the kernel out of the top frame, for a root that has no mark to
    /// do that. A fault is not measured, but taken to cost what a step does, give or take as much.
    fn begin_root(&mut self, root: Root, stack: &mut Stack, ran: &mut Cycles) {
        match root {
            Root::Step => self.deduct(self.step, stack, ran),
            Root::Fault => self.deduct(Price(self.step.0, self.step.0), stack, ran),
            Root::Work | Root::Trap => {}
        }
    }

    fn deduct(&mut self, Price(cycles, error): Price, stack: &mut Stack, ran: &mut Cycles) {
        let whole = (cycles + self.carry).floor();
        self.carry += cycles - whole;
        let refund = Cycles {
            net: -whole as i64,
            unsure: error.ceil() as u64,
            ..Cycles::default()
        };
        ran.add(refund);
        if let Some(top) = stack.frames.last_mut() {
            top.own.add(refund);
        }
    }

    /// Opens a frame for a mark that begins something.
    fn begin(
        &mut self,
        event: &Event,
        mark: Mark,
        stack: &mut Stack,
        paths: &mut Paths,
        ran: &mut Cycles,
    ) -> Result<()> {
        let (function, address) = self.identify(mark.code, paths);
        let is_function = address != NO_STACK;
        self.deduct(self.prices[usize::from(is_function)][1], stack, ran);
        let functions = stack
            .frames
            .iter()
            .filter(|frame| frame.address != NO_STACK);
        if is_function && functions.count() >= MOST_FUNCTIONS {
            return Ok(());
        }
        let (id, path) = paths.enter_user(stack.frames.last().map(|top| top.id), function);
        let role = if stack.is_recorder {
            Role::Recording
        } else {
            path.role
        };
        let mut frame = Frame::new(id, path, role, address, USER, Moment::of(event));
        // Until the frame ends, this is the time at which it began.
        frame.cost.wall_ns = self.time(event)?.unwrap_or(u64::MAX);
        stack.frames.push(frame);
        Ok(())
    }

    /// Brings the frame that a mark ends to the top, if it is open. Gives its time on the wall
    /// clock, and how many frames above it never ended. Those count as a part of it.
    fn end(
        &mut self,
        event: &Event,
        mark: Mark,
        stack: &mut Stack,
        paths: &mut Paths,
        ran: &mut Cycles,
    ) -> Result<Option<(u64, u64)>> {
        let (function, address) = self.identify(mark.code, paths);
        self.deduct(self.prices[usize::from(address != NO_STACK)][0], stack, ran);
        let is_it = |frame: &Frame| {
            frame.path.function == function && address.wrapping_sub(frame.address) <= RETURN_ADDRESS
        };
        let Some(index) = stack.frames.iter().rposition(is_it) else {
            return Ok(None);
        };
        let abandoned = stack.abandon(index + 1);
        let frame = &mut stack.frames[index];
        if self.hides_calls {
            frame.own.unsure = frame.own.unsure.saturating_add(frame.own.net.max(0) as u64);
        }
        let wall_ns = self
            .time(event)?
            .unwrap_or(0)
            .saturating_sub(frame.cost.wall_ns);
        Ok(Some((wall_ns, abandoned)))
    }

    /// The function that `code` has in the results, and the stack pointer that tells its calls apart.
    fn identify(&mut self, code: Code, paths: &mut Paths) -> (FunctionId, u64) {
        let survey = &self.survey;
        let noted = survey
            .trace
            .note
            .as_ref()
            .map(|note| &note.lists.user.functions);
        let mut add = |name: &str, is_taken: bool, kind: &str| {
            let name = name.replace(char::is_control, "?");
            paths.user_function(
                match is_taken || name.is_empty() || survey.kernel.contains(&*name) {
                    true => format!("{name}[{kind}]"),
                    false => name,
                },
            )
        };
        match code {
            Code::Function { number, stack } => {
                let name = noted.and_then(|names| names.get(&number));
                let add = || {
                    add(
                        &name
                            .cloned()
                            .unwrap_or_else(|| format!("function {number}")),
                        false,
                        "user",
                    )
                };
                (
                    *self.functions.entry(number).or_insert_with(add),
                    stack.max(NO_STACK + 1),
                )
            }
            Code::Region(bytes) => {
                let function = self.regions.get(bytes).copied().unwrap_or_else(|| {
                    let name = String::from_utf8_lossy(bytes);
                    let is_taken = noted.is_some_and(|names| names.values().any(|it| *it == name));
                    let function = add(&name, is_taken, "region");
                    *self.regions.entry(bytes.into()).or_insert(function)
                });
                (function, NO_STACK)
            }
        }
    }

    /// When an event happened, in nanoseconds, if the file tells.
    fn time(&mut self, event: &Event) -> Result<Option<u64>> {
        let Survey { trace, buffer, .. } = *self.survey;
        let own = &trace.buffers[buffer];
        let Some(from) = Timebase::named(&own.clock).filter(|_| own.is_pmu()) else {
            return Ok(own.counts_nanoseconds().then_some(event.stamp));
        };
        let clock = match self.clocks.entry(event.cpu) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(WallClock {
                records: trace.sync_records(buffer, event.cpu)?,
                converter: Converter::new(from, Timebase::Mono),
                reached: 0,
            }),
        };
        while clock.reached <= event.stamp {
            let Some(record) = clock.records.next()? else {
                break;
            };
            clock.reached = from.at(&record);
            clock.converter.push(record);
        }
        Ok(clock
            .converter
            .convert(event.stamp)
            .ok()
            .map(|time| time.ns))
    }
}

impl Calls<'_> {
    /// Whether the event that was fed last began or ended a region or a uprobed function.
    pub fn was_mark(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.was_mark)
    }

    /// The open regions and uprobed functions of the task on `cpu`, from the outermost. Each comes
    /// with the moment at which it began.
    pub fn user_frames(&self, cpu: u32) -> impl Iterator<Item = (FunctionId, Moment)> + '_ {
        let frames = self.stacks[self.cpus[cpu as usize].stack].frames.iter();
        let shown = frames.take_while(|frame| frame.depth == USER && frame.role == Role::Shown);
        shown.map(|frame| (frame.path.function, frame.entry))
    }

    /// Keeps the count of roots right when an event is treated as lost.
    pub(super) fn pass_over(&mut self, kind: Kind) {
        if let (Some(user), Kind::Entry { depth: 0, .. }) = (&mut self.user, kind) {
            user.next_root();
        }
    }

    /// Deals with an event if it is a mark, or an entry or exit of a trap. The outer `None` says
    /// that it is neither, and the inner value is the call that it ends.
    pub(super) fn intercept(&mut self, event: &Event, kind: Kind) -> Result<Option<Option<Call>>> {
        let Some(user) = &mut self.user else {
            return Ok(None);
        };
        user.was_mark = false;
        let cpu = &mut self.cpus[event.cpu as usize];
        let (stack, findings) = (&mut self.stacks[cpu.stack], &mut self.findings);
        match kind {
            Kind::Entry { address, depth } => {
                let root = (depth == 0).then(|| user.next_root());
                if !stack.in_trap && root <= Some(Root::Work) {
                    return Ok(None);
                }
                let (symbols, top) = (&self.trace.symbols, stack.frames.last().map(|top| top.id));
                let (_, path) = self.paths.enter(symbols, top, address, event.context());
                if path.context != Context::Task {
                    return Ok(None);
                }
                if let Some(root) = root {
                    findings.unpaired += stack.unwind(0);
                    stack.in_trap = root != Root::Work;
                    user.begin_root(root, stack, &mut findings.ran);
                }
                cpu.arriving &= !(stack.in_trap && path.cue == Cue::Resumes);
                Ok(stack.in_trap.then_some(None))
            }
            Kind::Exit { depth, .. } if stack.runs_trap() => {
                stack.in_trap = depth != 0;
                Ok(Some(None))
            }
            Kind::Other => {
                let Some(mark) = user.survey.layout.decode(event.data)? else {
                    return Ok(None);
                };
                user.was_mark = true;
                let is_full = stack.frames.len() >= MAX_FRAMES;
                findings.unpaired += if is_full {
                    stack.clear()
                } else {
                    stack.unwind(0)
                };
                let (paths, ran) = (&mut self.paths, &mut findings.ran);
                if mark.begins {
                    findings.entries += 1;
                    user.begin(event, mark, stack, paths, ran)?;
                    return Ok(Some(None));
                }
                let ended = user.end(event, mark, stack, paths, ran)?;
                findings.unpaired += ended.map_or(1, |(_, abandoned)| abandoned);
                Ok(Some(
                    ended.and_then(|(wall_ns, _)| self.finish(event, wall_ns)),
                ))
            }
            _ => Ok(None),
        }
    }
}
