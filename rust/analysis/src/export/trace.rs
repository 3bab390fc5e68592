// SPDX-License-Identifier: GPL-2.0

//! A trace.dat's calls, context switches, markers and other events.

use super::{
    command, exits, fields, figures::Figures, sync::SyncReader, time_notes, Lane, Phase, Side,
    Target, Value,
};
use crate::arguments;
use crate::calls::{Call, Calls, FunctionId, Method, Moment, Role};
use crate::timeline::{self, Time};
use anyhow::{Context, Result};
use pmuclock_formats::perfetto::Entry;
use pmuclock_formats::sync::{reason, Timebase};
use pmuclock_formats::tracedat::{Event, Item, Loss, TraceDat};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    iter,
};

const ARGUMENTS: [&str; 6] = ["arg1", "arg2", "arg3", "arg4", "arg5", "arg6"];
const NO_FORMAT: &str = "(a trace_printk whose format is not in the file)";

pub(super) fn export(
    trace: &TraceDat,
    method: &Method,
    side: &Side,
    target: &mut Target,
) -> Result<()> {
    let method = &side
        .vcpus
        .as_ref()
        .map_or(method.clone(), |it| it.method(method));
    let numbers = BTreeSet::from_iter(trace.buffers.iter().flat_map(|buffer| buffer.cpus()));
    for (index, buffer) in trace.event_buffers().into_iter().enumerate() {
        target.source.1 = buffer;
        let (from, mut cpus) = (
            Timebase::named(&trace.buffers[buffer].clock),
            BTreeMap::new(),
        );
        for &number in &numbers {
            let mut records = trace.sync_records(buffer, number)?;
            let records = iter::from_fn(move || records.next().transpose());
            let mut sync = SyncReader::new(number, records, from, target.clock);
            // A CPU has one track for its frequency, however many buffers there are.
            sync.frequency.take_if(|_| index > 0);
            cpus.insert(number, (sync, Cpu::default()));
        }
        let reader = Reader {
            trace,
            from,
            calls: Calls::with_sync(trace, buffer, method, false)?,
            figures: &Figures::new(trace, buffer, method),
            side,
            target,
            cpus,
            tasks: BTreeMap::new(),
        };
        reader.read(buffer)?;
    }
    Ok(())
}

#[derive(Default)]
struct Cpu {
    /// The time of its latest event, and the task of that event.
    latest: u64,
    tid: u32,
    /// The task that is running, its name, and when it arrived. A stay is exported only when it
    /// ends, because a recording of one program does not show when the stays of others end.
    stay: Option<(u32, String, u64)>,
    /// The stamps of the switches that sync records have shown since the latest `sched_switch`.
    switches: VecDeque<u64>,
    /// The task that it ran after that event.
    current: u32,
    /// In a guest, the time up to which its exits have been exported.
    exited: u64,
}

/// The fields of a [`Lane::Task`].
type TaskKey = (u32, Option<u32>);

#[derive(Default)]
struct Task {
    cpu: u32,
    latest: u64,
    /// The depth and the address of each open call, and whether it has a slice.
    open: Vec<((u64, u64), bool)>,
    /// The regions and uprobed functions that have an open slice. They lie around the calls.
    user: Vec<(FunctionId, Moment)>,
}

struct Reader<'a, 'b> {
    trace: &'a TraceDat,
    from: Option<Timebase>,
    calls: Calls<'a>,
    figures: &'a Figures,
    side: &'a Side,
    target: &'a mut Target<'b>,
    cpus: BTreeMap<u32, (SyncReader<'a>, Cpu)>,
    tasks: BTreeMap<TaskKey, Task>,
}

impl<'a> Reader<'a, '_> {
    fn read(mut self, buffer: usize) -> Result<()> {
        let (mut events, mut count) = (self.trace.events_of(&[buffer])?, 0u16);
        while let Some(item) = events.next()? {
            match item {
                Item::Event(event) => self.event(&event)?,
                Item::Loss(loss) => self.loss(loss)?,
            }
            count = count.wrapping_add(1);
            if count == 0 {
                let (done, size) = events.progress();
                (self.target.progress)(done as f64 / size as f64);
            }
        }
        for key in Vec::from_iter(self.tasks.keys().copied()) {
            self.set_user_slices(key, Vec::new(), None)?;
        }
        for (number, (sync, mut cpu)) in self.cpus {
            if let Some(vcpus) = &self.side.vcpus {
                let tid = cpu.current;
                let lane = Lane::Task(tid, (tid == 0).then_some(number));
                let task = (lane, command(tid, self.trace.command(tid)));
                exits::export(vcpus, number, cpu.exited..u64::MAX, task, self.target)?;
            }
            cpu.end_stay(number, self.target)?;
            sync.finish(self.target)?;
        }
        let (target, shortfalls) = (self.target, self.trace.shortfalls(buffer));
        target.outcome.warnings.extend(shortfalls);
        let losses = self.calls.findings().losses;
        target.warn(losses, format!("the kernel lost events in {losses} places"));
        Ok(())
    }

    /// Reads a CPU's sync records as far as `stamp`, and converts it.
    fn time(&mut self, number: u32, stamp: u64) -> Result<Result<Time, timeline::Error>> {
        let (sync, cpu) = self.cpus.get_mut(&number).context("no such CPU")?;
        while sync.is_behind(stamp) || self.calls.needs_sync(number, stamp) {
            let Some(record) = sync.next(self.target)? else {
                break;
            };
            self.calls.sync(number, record, stamp)?;
            if let Some(clock) = self.from.filter(|_| record.reason == reason::SWITCH) {
                // Only the two latest that are in the past matter, and one may lie ahead.
                cpu.switches.truncate(2);
                cpu.switches.push_front(clock.at(&record));
            }
        }
        let time = sync.time(stamp);
        cpu.latest = time.map_or(cpu.latest, |time| time.ns.max(cpu.latest));
        Ok(time)
    }

    fn event(&mut self, event: &Event) -> Result<()> {
        let time = self.time(event.cpu, event.stamp)?;
        let call = self.calls.feed(&Item::Event(*event))?;
        let (Some(mut time), Some(format)) = (self.target.account(event.cpu, time), event.format())
        else {
            return Ok(());
        };
        let (_, cpu) = self.cpus.get_mut(&event.cpu).context("no such CPU")?;
        (cpu.tid, cpu.current) = (event.pid(), event.pid());
        let apart = event.pid() == 0 || self.from == Some(Timebase::RAW);
        let key = (event.pid(), apart.then_some(event.cpu));
        let task = self.tasks.entry(key).or_default();
        if let Some(vcpus) = &self.side.vcpus {
            let (from, command) = (cpu.exited, command(key.0, self.trace.command(key.0)));
            let lane = (Lane::Task(key.0, key.1), command);
            exits::export(vcpus, event.cpu, from..event.stamp, lane, self.target)?;
            cpu.exited = event.stamp.max(from);
        }
        // After a migration, the new CPU's estimate may be earlier than the old CPU's last one.
        // Keep the task's events in order. The greater of the two bounds still covers the error.
        time.ns = time.ns.max(task.latest);
        (task.cpu, task.latest) = (event.cpu, time.ns);

        if self.calls.was_mark() {
            let frames = self.calls.user_frames(event.cpu).collect();
            return self.set_user_slices(key, frames, call);
        }
        let number = |field| event.number(field).unwrap_or(0);
        let frame = || (number("depth"), number("func"));
        let mut notes = Vec::new();
        let (category, name) = match (format.system.as_str(), format.name.as_str()) {
            ("ftrace", "funcgraph_entry" | "fgraph_retaddr_entry") => {
                let shown = self.calls.role_on(event.cpu) == Some(Role::Shown);
                return self.enter(key, frame(), shown, event);
            }
            ("ftrace", "funcgraph_exit") => return self.exit(key, frame(), call),
            ("sched", "sched_switch") => return cpu.switch(event, self.target),
            ("pmuclock", "sync") => return Ok(()),
            ("ftrace", "print" | "bprint" | "bputs") => {
                let text = self.trace.printed(event).unwrap_or(NO_FORMAT.into());
                ("marker", text.trim_end_matches('\n').into())
            }
            ("ftrace", "function") => ("event", self.trace.symbols.function(number("ip")).into()),
            (system, name) => {
                notes = fields::of(self.trace, format, event);
                ("event", format!("{system}:{name}"))
            }
        };
        notes.extend(time_notes(self.from, event.stamp, time));
        let mut entry = self.on(key, Phase::Instant);
        (entry.category, entry.name, entry.notes) = (category, &name, &notes);
        entry.arrow = self.side.arrows.at(event);
        (self.target.sink)(&entry)
    }

    /// An entry at the task's latest event.
    fn on(&self, key: TaskKey, phase: Phase) -> Entry<'a> {
        let (task, lane) = (&self.tasks[&key], Lane::Task(key.0, key.1));
        Entry {
            command: command(key.0, self.trace.command(key.0)),
            ..self.target.entry(task.latest, lane, Some(task.cpu), phase)
        }
    }

    /// Adds an entry at the task's latest event.
    fn on_task(
        &mut self,
        key: TaskKey,
        phase: Phase,
        category: &'static str,
        name: &str,
        notes: &[(&str, Value)],
    ) -> Result<()> {
        let mut entry = self.on(key, phase);
        (entry.category, entry.name, entry.notes) = (category, name, notes);
        (self.target.sink)(&entry)
    }

    fn open(&mut self, key: TaskKey) -> &mut Vec<((u64, u64), bool)> {
        &mut self.tasks.entry(key).or_default().open
    }

    /// Ends the slices at `depth` and deeper, whose returns were never seen.
    fn unwind(&mut self, key: TaskKey, depth: u64) -> Result<()> {
        while self.open(key).last().is_some_and(|top| top.0 .0 >= depth) {
            self.close(key, None)?;
        }
        Ok(())
    }

    fn enter(&mut self, key: TaskKey, frame: (u64, u64), shown: bool, event: &Event) -> Result<()> {
        self.unwind(key, frame.0)?;
        self.open(key).push((frame, shown));
        if !shown {
            return Ok(());
        }
        let name = self.trace.symbols.function(frame.1);
        let registers = arguments::of(self.trace, event).into_iter();
        let notes = Vec::from_iter(ARGUMENTS.into_iter().zip(registers.map(Value::Address)));
        self.on_task(key, Phase::Begin, "call", &name, &notes)
    }

    fn exit(&mut self, key: TaskKey, frame: (u64, u64), call: Option<Call>) -> Result<()> {
        self.unwind(key, frame.0.saturating_add(1))?;
        match self.open(key).last().is_some_and(|top| top.0 == frame) {
            true => self.close(key, call),
            false => self.unwind(key, frame.0),
        }
    }

    fn close(&mut self, key: TaskKey, call: Option<Call>) -> Result<()> {
        let Some(((_, address), true)) = self.open(key).pop() else {
            return Ok(());
        };
        let notes = self.figures.of(call, &self.calls);
        let name = self.trace.symbols.function(address);
        self.on_task(key, Phase::End, "call", &name, &notes)
    }

    /// Ends the kernel's slices, and then ends and begins those of the task's own code until they
    /// are `frames`. `call` is the frame that has just ended, if any.
    fn set_user_slices(
        &mut self,
        key: TaskKey,
        frames: Vec<(FunctionId, Moment)>,
        call: Option<Call>,
    ) -> Result<()> {
        self.unwind(key, 0)?;
        let old = std::mem::take(&mut self.tasks.entry(key).or_default().user);
        let kept = iter::zip(&old, &frames).take_while(|(a, b)| a == b).count();
        let ends = old[kept..].iter().rev().map(|frame| (Phase::End, frame));
        let begins = frames[kept..].iter().map(|frame| (Phase::Begin, frame));
        for (phase, &(function, entry)) in ends.chain(begins) {
            let name = self.calls.paths.functions[function as usize].name.clone();
            let call = call.filter(|call| (call.function, call.entry) == (function, entry));
            let notes = (phase == Phase::End).then(|| self.figures.of(call, &self.calls));
            self.on_task(key, phase, "call", &name, &notes.unwrap_or_default())?;
        }
        self.tasks.entry(key).or_default().user = frames;
        Ok(())
    }

    fn loss(&mut self, loss: Loss) -> Result<()> {
        self.calls.feed(&Item::Loss(loss))?;
        if let Some((_, cpu)) = self.cpus.get_mut(&loss.cpu) {
            cpu.end_stay(loss.cpu, self.target)?;
        }
        let time = self.time(loss.cpu, loss.until)?;
        time.map_or(Ok(()), |time| {
            self.target.loss(loss.cpu, time.ns, loss.count)
        })
    }
}

impl Cpu {
    /// Ends the stay at the CPU's latest event. If another task made that event, the stay's true
    /// end is unknown, and it is left out.
    fn end_stay(&mut self, number: u32, target: &mut Target) -> Result<()> {
        let Some((tid, command, since)) = self.stay.take().filter(|stay| stay.0 == self.tid) else {
            return Ok(());
        };
        target.begin_stay(number, since, tid, &command)?;
        target.end_stay(number, self.latest)
    }

    fn switch(&mut self, event: &Event, target: &mut Target) -> Result<()> {
        // A recording of one program has no `sched_switch` between two other tasks, but its sync
        // records show such a switch. If there was one, this stay was not a single one.
        let ahead = self.switches.partition_point(|&stamp| stamp > event.stamp);
        if self.switches.drain(ahead..).count() > 1 {
            self.stay = None;
        }
        self.end_stay(event.cpu, target)?;
        let tid = event.number("next_pid").filter(|&tid| tid != 0);
        self.current = tid.unwrap_or(0) as u32;
        let command = event.text("next_comm").unwrap_or_default();
        self.stay = tid.map(|tid| (tid as u32, command, self.latest));
        Ok(())
    }
}
