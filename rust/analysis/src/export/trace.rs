// SPDX-License-Identifier: GPL-2.0

//! A trace.dat's calls, context switches, markers and other events.

use super::{fields, frequency, time_notes, Entry, Lane, Phase, Target, Value};
use crate::calls::{Call, Calls, Method, Role};
use crate::overhead::Overhead;
use crate::timeline::{self, Converter, Time};
use anyhow::{Error, Result};
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::sync::{reason, Record};
use pmuclock_formats::tracedat::{Event, Item, Loss, SyncRecords, TraceDat};
use std::{
    collections::{btree_map, BTreeMap},
    iter::{self, Peekable},
    mem,
};

/// Sync records that end at the first error, and keep it.
struct Checked<'a>(SyncRecords<'a>, Option<Error>);

impl Iterator for Checked<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        self.0.next().map_err(|error| self.1 = Some(error)).ok()?
    }
}

pub(super) fn export(trace: &TraceDat, method: &Method, target: &mut Target) -> Result<()> {
    let buffers = trace.event_buffers();
    let mut cpus = Vec::from_iter(trace.buffers.iter().flat_map(|buffer| buffer.cpus()));
    cpus.sort_unstable();
    cpus.dedup();
    for cpu in cpus {
        let mut records = Checked(trace.sync_records(buffers[0], cpu)?, None);
        frequency::export(cpu, &mut records, target)?;
        records.1.map_or(Ok(()), Err)?;
    }
    for buffer in buffers {
        let mut calls = Calls::new(trace, buffer, method)?;
        let mut reader = Reader {
            trace,
            buffer,
            from: Timebase::named(&trace.buffers[buffer].clock),
            overhead: calls.overhead.clone(),
            target,
            cpus: BTreeMap::new(),
            tasks: BTreeMap::new(),
        };
        let mut events = trace.events_of(&[buffer])?;
        let mut count = 0u16;
        while let Some(item) = events.next()? {
            let call = calls.feed(&item)?;
            match item {
                Item::Event(event) => reader.event(&event, call, calls.role_on(event.cpu))?,
                Item::Loss(loss) => reader.loss(loss)?,
            }
            count = count.wrapping_add(1);
            if count == 0 {
                let (done, size) = events.progress();
                (reader.target.progress)(done as f64 / size as f64);
            }
        }
        reader.finish()?;
        target.outcome.warnings.extend(trace.shortfalls(buffer));
        let losses = calls.findings().losses;
        if losses > 0 {
            target
                .outcome
                .warnings
                .push(format!("the kernel lost events in {losses} places"));
        }
    }
    Ok(())
}

struct Cpu<'a> {
    converter: Option<Converter<Checked<'a>>>,
    /// The sync records since its latest `sched_switch`.
    records: Peekable<Checked<'a>>,
    latest: u64,
    /// The task of its latest event.
    tid: u32,
    stay: Option<Stay>,
}

/// It is exported when it ends, since a recording of one program lacks the ends of others' stays.
struct Stay {
    tid: u32,
    command: String,
    since: u64,
}

type TaskKey = (u32, Option<u32>);

#[derive(Default)]
struct Task {
    cpu: u32,
    latest: u64,
    /// The depth and the address of each open call, and whether it has a slice.
    open: Vec<((u64, u64), bool)>,
}

struct Reader<'a, 'b> {
    trace: &'a TraceDat,
    buffer: usize,
    from: Option<Timebase>,
    overhead: Overhead,
    target: &'a mut Target<'b>,
    cpus: BTreeMap<u32, Cpu<'a>>,
    tasks: BTreeMap<TaskKey, Task>,
}

impl Reader<'_, '_> {
    fn time(&mut self, number: u32, stamp: u64) -> Result<Result<Time, timeline::Error>> {
        let cpu = match self.cpus.entry(number) {
            btree_map::Entry::Occupied(entry) => entry.into_mut(),
            btree_map::Entry::Vacant(entry) => {
                let clocks = self
                    .from
                    .zip(self.target.clock)
                    .filter(|(from, to)| from != to);
                let open = || self.trace.sync_records(self.buffer, number);
                let records = Checked(open()?, None);
                let converter = clocks.map(|(from, to)| Converter::new(records, from, to));
                entry.insert(Cpu {
                    converter,
                    records: Checked(open()?, None).peekable(),
                    latest: 0,
                    tid: 0,
                    stay: None,
                })
            }
        };
        let time = match &mut cpu.converter {
            None => Ok(Time {
                ns: stamp,
                bound: 0,
            }),
            Some(converter) => {
                let time = converter.convert(stamp);
                converter.records().1.take().map_or(Ok(time), Err)?
            }
        };
        cpu.latest = time.map_or(cpu.latest, |time| time.ns.max(cpu.latest));
        Ok(time)
    }

    /// `call` is the one that it ends, and `role` that of the one that it begins.
    fn event(&mut self, event: &Event, call: Option<Call>, role: Option<Role>) -> Result<()> {
        let time = self.time(event.cpu, event.stamp)?;
        let (Some(mut time), Some(format)) = (self.target.account(event.cpu, time), event.format())
        else {
            return Ok(());
        };
        self.cpus
            .entry(event.cpu)
            .and_modify(|cpu| cpu.tid = event.pid());
        let apart = event.pid() == 0 || self.from == Some(Timebase::RAW);
        let key = (event.pid(), apart.then_some(event.cpu));
        let task = self.tasks.entry(key).or_default();
        // Two CPUs' estimates may cross where a task migrates. The earlier event's time is within
        // its own bound of a moment before this one, so the greater bound covers both.
        time.ns = time.ns.max(task.latest);
        (task.cpu, task.latest) = (event.cpu, time.ns);

        let frame = || {
            event
                .number("depth")
                .zip(event.number("func"))
                .unwrap_or_default()
        };
        let mut notes = Vec::new();
        let (category, name) = match (format.system.as_str(), format.name.as_str()) {
            ("ftrace", "funcgraph_entry" | "fgraph_retaddr_entry") => {
                return self.enter(key, frame(), role == Some(Role::Shown))
            }
            ("ftrace", "funcgraph_exit") => return self.exit(key, frame(), call),
            ("sched", "sched_switch") => return self.switch(event),
            ("pmuclock", "sync") => return Ok(()),
            ("ftrace", "print" | "bprint" | "bputs") => (
                "marker",
                self.trace
                    .printed(event)
                    .unwrap_or("(a trace_printk whose format is not in the file)".into())
                    .trim_end_matches('\n')
                    .into(),
            ),
            ("ftrace", "function") => (
                "event",
                self.trace
                    .symbols
                    .function(event.number("ip").unwrap_or(0))
                    .into(),
            ),
            (system, name) => {
                notes = fields::of(self.trace, format, event);
                ("event", format!("{system}:{name}"))
            }
        };
        notes.extend(time_notes(self.from, event.stamp, time));
        self.on_task(key, Phase::Instant, category, &name, &notes)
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
        let task = &self.tasks[&key];
        let unnamed = if key.0 == 0 { "idle" } else { "?" };
        self.target.sink.add(&Entry {
            ns: task.latest,
            track: self.target.track(self.buffer, Lane::Task(key.0, key.1)),
            cpu: Some(task.cpu),
            command: self.trace.command(key.0).unwrap_or(unnamed),
            phase,
            category,
            name,
            notes,
        })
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

    fn enter(&mut self, key: TaskKey, frame: (u64, u64), shown: bool) -> Result<()> {
        self.unwind(key, frame.0)?;
        self.open(key).push((frame, shown));
        if !shown {
            return Ok(());
        }
        self.on_task(
            key,
            Phase::Begin,
            "call",
            &self.trace.symbols.function(frame.1),
            &[],
        )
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
        let notes = call_notes(
            call,
            &self.overhead,
            self.from.is_some_and(Timebase::is_pmu),
        );
        self.on_task(
            key,
            Phase::End,
            "call",
            &self.trace.symbols.function(address),
            &notes,
        )
    }

    fn on_cpu(
        &mut self,
        cpu: u32,
        ns: u64,
        phase: Phase,
        name: &str,
        notes: &[(&str, Value)],
    ) -> Result<()> {
        self.target.sink.add(&Entry {
            ns,
            track: self.target.track(self.buffer, Lane::Cpu(cpu)),
            cpu: Some(cpu),
            command: "",
            phase,
            category: if phase == Phase::Instant {
                "loss"
            } else {
                "sched"
            },
            name,
            notes,
        })
    }

    /// Ends a CPU's stay at its latest event, if that event was the stay's own.
    fn replace_stay(&mut self, number: u32, next: Option<(u32, String)>) -> Result<()> {
        let Some(cpu) = self.cpus.get_mut(&number) else {
            return Ok(());
        };
        let since = cpu.latest;
        let next = next.map(|(tid, command)| Stay {
            tid,
            command,
            since,
        });
        let Some(stay) = mem::replace(&mut cpu.stay, next).filter(|stay| stay.tid == cpu.tid)
        else {
            return Ok(());
        };
        let notes = [("tid", Value::Unsigned(stay.tid.into()))];
        self.on_cpu(number, stay.since, Phase::Begin, &stay.command, &notes)?;
        self.target.end_stay(self.buffer, number, since)
    }

    fn switch(&mut self, event: &Event) -> Result<()> {
        // A recording of one program lacks the switches between other tasks. Its sync records do not.
        if let (Some(cpu), Some(clock)) = (self.cpus.get_mut(&event.cpu), self.from) {
            let since = iter::from_fn(|| cpu.records.next_if(|r| clock.at(r) <= event.stamp));
            if since.filter(|r| r.reason == reason::SWITCH).count() > 1 {
                cpu.stay = None;
            }
        }
        let tid = event.number("next_pid").filter(|&tid| tid != 0);
        let command = event.text("next_comm").unwrap_or_default();
        self.replace_stay(event.cpu, tid.map(|tid| (tid as u32, command)))
    }

    fn loss(&mut self, loss: Loss) -> Result<()> {
        self.replace_stay(loss.cpu, None)?;
        let Ok(time) = self.time(loss.cpu, loss.until)? else {
            return Ok(());
        };
        let count = loss.count.map(|count| ("count", Value::Unsigned(count)));
        self.on_cpu(
            loss.cpu,
            time.ns,
            Phase::Instant,
            "lost events",
            count.as_slice(),
        )
    }

    fn finish(mut self) -> Result<()> {
        for key in Vec::from_iter(self.tasks.keys().copied()) {
            self.unwind(key, 0)?;
        }
        for cpu in Vec::from_iter(self.cpus.keys().copied()) {
            self.replace_stay(cpu, None)?;
        }
        Ok(())
    }
}

/// The numbers that `pmuclock report` adds up. A call in doubt gets none.
fn call_notes(
    call: Option<Call>,
    overhead: &Overhead,
    in_cycles: bool,
) -> Vec<(&'static str, Value)> {
    let doubt = |why: String| vec![("doubt", Value::Text(why))];
    let call = match call {
        None => return doubt("NoReturn".into()),
        Some(Call {
            doubt: Some(why), ..
        }) => return doubt(format!("{why:?}")),
        Some(call) if call.role != Role::Shown => return doubt(format!("{:?}", call.role)),
        Some(call) => call,
    };
    let [total, own, once, gross, error] = match in_cycles {
        true => [
            "cycles",
            "self_cycles",
            "cycles_once",
            "gross_cycles",
            "error_cycles",
        ],
        false => [
            "on_cpu_ns",
            "self_ns",
            "on_cpu_ns_once",
            "gross_ns",
            "error_ns",
        ],
    };
    let cycles = call.total.cycles;
    let mut notes = vec![
        (total, Value::Signed(cycles.net)),
        (own, Value::Signed(call.own.net)),
        ("context", Value::Text(call.context.name().into())),
        (gross, Value::Unsigned(cycles.gross)),
        (
            error,
            Value::Unsigned(
                overhead
                    .error(cycles.records, cycles.unsure, overhead.uneven)
                    .cycles(),
            ),
        ),
    ];
    if call.total_once.cycles != cycles {
        notes.push((once, Value::Signed(call.total_once.cycles.net)));
    }
    notes
}
