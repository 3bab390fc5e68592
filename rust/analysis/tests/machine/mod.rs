// SPDX-License-Identifier: GPL-2.0

//! A model machine that traces itself, and knows what each call really took. Its tasks call,
//! recurse, take interrupts, sleep and migrate at random, on CPUs of different speeds.

pub mod file;

use fastrand::Rng;
use file::{Ring, ENTRY, EXIT, MARKER, SWITCH, SYNC};
use pmuclock_analysis::calls::{Call, Calls, Method};
use pmuclock_formats::tracedat::counts::{Counts, Reading};
use pmuclock_formats::tracedat::{Batch, Context, Item, Measurement, Note, Scheduler, TraceDat};
use std::{collections::BTreeMap, io::Write};

pub const CPUS: usize = 3;
const TASKS: usize = 5;
const FUNCTIONS: u64 = 12;
const TEXT: u64 = 0xffff_ffff_8100_0000;
/// The events that a machine may count. Its work has three of the first for each tick of the clock,
/// and its tracer one for every four. The second happens once in each piece of `f3`'s own work.
const COUNTED: [&str; 2] = ["instructions", "cache_misses"];
/// The last function's name.
const RESUME: &str = "finish_task_switch.isra.0";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Truth {
    pub name: String,
    pub context: Context,
    pub own: u64,
    pub total: u64,
    pub interrupts: u64,
    pub wall_ns: u64,
    pub migrations: u64,
}

struct Open {
    function: u64,
    called: u64,
    truth: Truth,
}

#[derive(Clone, Default)]
pub struct Cpu {
    task: usize,
    raw: u64,
    offset: u64,
    seq: u64,
    /// The counts of [`COUNTED`].
    counts: Counts,
    pub stopped: bool,
}

#[derive(Default)]
struct Task {
    stack: Vec<Open>,
    cpu: usize,
    stamp: u64,
}

#[derive(Default)]
pub struct Machine {
    random: Rng,
    pub cpus: Vec<Cpu>,
    tasks: Vec<Task>,
    pub now: u64,
    pub clock: &'static str,
    /// Whether the file names its clock.
    pub tells_clock: bool,
    /// The size of the kernel's `long`.
    pub long: usize,
    /// What the tracer takes on the first CPU inside a call and outside it. The others are slower.
    pub tracer: [u64; 2],
    /// Each record costs up to this much more or less.
    pub noise: u64,
    /// For each cycle of work, the tracer takes this many in hooks that leave no record.
    pub unrecorded: u64,
    /// The text of the events' `stats`.
    pub stats: &'static str,
    pub records_switches: bool,
    /// Whether interrupts come after a returning call has given up its depth, as before Linux 6.10.
    pub interrupts_returns: bool,
    /// How many calls on the running task's stack have done so.
    returning: u64,
    /// After a switch to a clock of time, how far that is ahead of `local`.
    pub stamps_time: Option<u64>,
    pub events: Vec<Ring>,
    pub sync: Vec<Ring>,
    /// Each CPU's counts at its events. The file has them once [`Self::note_counts`] has been called.
    pub readings: Vec<Vec<Reading>>,
    has_counts: bool,
    /// By the CPU and the stamp of the exit.
    pub calls: BTreeMap<(u32, u64), Vec<Truth>>,
    /// Each function's cycles, counted once however deeply it recurses.
    pub totals: BTreeMap<(String, Context), u64>,
}

fn name(function: u64) -> String {
    match function {
        FUNCTIONS => RESUME.into(),
        _ => format!("f{function}"),
    }
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self::on("pmu_cycles", seed)
    }

    pub fn on(clock: &'static str, seed: u64) -> Self {
        let cpu = |task| Cpu {
            task,
            raw: 1000 << (9 * task),
            ..Cpu::default()
        };
        let mut machine = Self {
            random: Rng::with_seed(seed),
            cpus: (0..CPUS).map(cpu).collect(),
            tasks: (0..TASKS).map(|_| Task::default()).collect(),
            now: 1 << 40,
            clock,
            tells_clock: true,
            long: 8,
            stats: "now ts: 1\n",
            records_switches: true,
            events: vec![Ring::default(); CPUS],
            sync: vec![Ring::default(); CPUS],
            readings: vec![Vec::new(); CPUS],
            ..Self::default()
        };
        (0..CPUS).for_each(|cpu| machine.tasks[cpu].cpu = cpu);
        machine.sync_all();
        machine
    }

    pub fn run(&mut self, turns: usize) -> &mut Self {
        for _ in 0..turns {
            let cpu = self.random.usize(..CPUS);
            let depth = self.stack(cpu).len();
            match self.random.u8(..20) {
                0 => self.switch(cpu),
                1 => self.interrupt(cpu),
                2 => self.sync(cpu, 0),
                3..=11 if depth < 8 => {
                    let function = self.random.u64(..FUNCTIONS);
                    self.enter(cpu, function, Context::Task);
                }
                12 if depth > 0 && self.interrupts_returns => {
                    self.returning = 1;
                    self.interrupt(cpu);
                    self.returning = 0;
                    self.exit(cpu);
                }
                _ if depth > 0 => self.exit(cpu),
                _ => {}
            }
        }
        self
    }

    /// Lets every call return, and ends the recording.
    pub fn finish(&mut self) -> &mut Self {
        while self.tasks.iter().any(|task| !task.stack.is_empty()) {
            let cpu = self.random.usize(..CPUS);
            match self.stack(cpu).len() {
                0 => self.switch(cpu),
                _ => self.exit(cpu),
            }
        }
        self.sync_all();
        self
    }

    pub fn sync_all(&mut self) {
        (0..CPUS).for_each(|cpu| self.sync(cpu, 0));
    }

    /// A switch that only the sync records show, as under a filter by pid.
    pub fn switch_unseen(&mut self, cpu: usize) {
        self.cpus[cpu].offset += 1;
        self.sync(cpu, 1);
        self.work(cpu);
    }

    pub fn note(&mut self, note: &Note) {
        note.markers().iter().for_each(|text| self.mark(text));
    }

    /// Writes the note of a recording that counted events, with the tracer's true cost.
    pub fn note_counts(&mut self) {
        let mut note = Note {
            clock: self.clock.into(),
            counted: COUNTED.map(String::from).into(),
            complete: true,
            ..Note::default()
        };
        if self.clock == "pmu_instructions" {
            note.counted[0] = "cycles".into();
        }
        let costs = |share: f64| {
            let on = |cpu: u32| {
                let [inside, outside] =
                    self.tracer.map(|it| share * it as f64 * f64::from(cpu + 1));
                (
                    (cpu, 0),
                    Measurement {
                        inside,
                        outside,
                        ..Measurement::default()
                    },
                )
            };
            (0..CPUS as u32).map(on).collect()
        };
        note.lists.overhead = costs(1.0);
        note.lists.counted_overhead = [(0, costs(0.25)), (1, costs(0.0))].into();
        note.lists.scheduler = Some(Scheduler {
            switch: 1.25,
            ..Scheduler::default()
        });
        self.has_counts = true;
        self.note(&note);
    }

    fn mark(&mut self, text: &str) {
        let mut text = format!("{:8}{text}", "").into_bytes();
        text.resize((text.len() + 1).next_multiple_of(8), 0);
        let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
        let (stamp, fields) = (self.stamp(0), Vec::from_iter(text.chunks(8).map(word)));
        self.sync[0].push(stamp, MARKER, 0, 1, &fields);
    }

    fn stack(&mut self, cpu: usize) -> &mut Vec<Open> {
        &mut self.tasks[self.cpus[cpu].task].stack
    }

    fn stamp(&self, cpu: usize) -> u64 {
        match (self.stamps_time, self.clock) {
            (Some(ahead), _) => self.now + ahead,
            (None, "pmu_cycles_raw") => self.cpus[cpu].raw,
            _ => self.cpus[cpu].raw + self.cpus[cpu].offset,
        }
    }

    pub fn work(&mut self, cpu: usize) {
        let long = self.random.u16(..2000) == 0;
        let cycles = self.random.u64(1..if long { 1 << 30 } else { 500 }) * (cpu as u64 + 1);
        self.now += 100;
        if !self.cpus[cpu].stopped {
            self.cpus[cpu].raw += cycles * (1 + self.unrecorded);
        }
        self.cpus[cpu].counts[0] += 3 * cycles;
        let stack = &mut self.tasks[self.cpus[cpu].task].stack;
        let Some(top) = stack.last_mut() else { return };
        self.cpus[cpu].counts[1] += u64::from(top.function == 3);
        top.truth.own += cycles;
        let (context, mut seen) = (top.truth.context, Vec::new());
        for open in stack {
            let truth = &mut open.truth;
            if truth.context != context {
                truth.interrupts += cycles;
                continue;
            }
            truth.total += cycles;
            if !seen.contains(&open.function) {
                seen.push(open.function);
                let key = (truth.name.clone(), context);
                *self.totals.entry(key).or_default() += cycles;
            }
        }
    }

    fn record(&mut self, cpu: usize, id: u16, context: Context, fields: &[u64]) {
        let [inside, outside] = self.tracer.map(|cost| cost * (cpu as u64 + 1));
        let cost = match id {
            ENTRY => outside,
            EXIT => inside,
            _ => (inside + outside) * 5 / 4,
        };
        self.cpus[cpu].raw += cost;
        self.cpus[cpu].counts[0] += cost / 4;
        if self.noise > 0 {
            self.cpus[cpu].raw =
                self.cpus[cpu].raw + self.random.u64(..=2 * self.noise) - self.noise;
        }
        let (stamp, task) = (self.stamp(cpu), self.cpus[cpu].task);
        let flags = [0, 0x10, 0x08, 0x48][context as usize];
        self.events[cpu].push(stamp, id, flags, task as u32 + 1, fields);
        self.readings[cpu].push((stamp, self.cpus[cpu].counts));
        self.tasks[task].stamp = stamp;
    }

    fn enter(&mut self, cpu: usize, function: u64, context: Context) {
        self.work(cpu);
        let (depth, called) = (self.stack(cpu).len() as u64 - self.returning, self.now);
        self.record(cpu, ENTRY, context, &[TEXT + 64 * function + 4, depth]);
        let truth = Truth {
            name: name(function),
            context,
            ..Truth::default()
        };
        self.stack(cpu).push(Open {
            function,
            called,
            truth,
        });
    }

    fn exit(&mut self, cpu: usize) {
        self.work(cpu);
        let mut open = self.stack(cpu).pop().unwrap();
        let depth = self.stack(cpu).len() as u64 - self.returning;
        let fields = [TEXT + 64 * open.function + 4, depth, open.called, self.now];
        self.record(cpu, EXIT, open.truth.context, &fields);
        open.truth.wall_ns = self.now - open.called;
        let key = (cpu as u32, self.stamp(cpu));
        self.calls.entry(key).or_default().push(open.truth);
    }

    fn interrupt(&mut self, cpu: usize) {
        use Context::{Hardirq, Nmi, Softirq};
        let contexts = &[Softirq, Hardirq, Hardirq, Nmi][self.random.usize(..4)..];
        for &context in contexts {
            let function = self.random.u64(..FUNCTIONS);
            self.enter(cpu, function, context);
        }
        contexts.iter().for_each(|_| self.exit(cpu));
        // Without a call of the task's in between, this interrupt and the next would look like one.
        self.enter(cpu, 0, Context::Task);
        self.exit(cpu);
    }

    fn sync(&mut self, cpu: usize, step: u64) {
        let stamp = self.stamp(cpu);
        let own = &mut self.cpus[cpu];
        own.seq += 1;
        let (reason, counting) = (if step > 0 { 2 } else { 1 }, u64::from(!own.stopped));
        // The counter that is not the clock's is stopped, and reads as nothing.
        let (flags, [cycles, instructions]) = match self.clock {
            "pmu_instructions" => (counting << 2, [[0; 3], [own.raw, own.offset, step]]),
            _ => (counting, [[own.raw, own.offset, step], [0; 3]]),
        };
        let times = [self.now, 0, self.now, 0, 0];
        let fields = [
            &[1, reason, flags, own.seq][..],
            &cycles,
            &times,
            &instructions,
        ]
        .concat();
        self.sync[cpu].push(stamp, SYNC, 0, 0, &fields);
    }

    fn switch(&mut self, cpu: usize) {
        let next = self.random.usize(..TASKS);
        if self.cpus.iter().any(|cpu| cpu.task == next) {
            return;
        }
        self.work(cpu);
        let step = (self.tasks[next].stamp + 1).saturating_sub(self.stamp(cpu));
        if step > 0 && self.clock != "pmu_cycles_raw" && self.stamps_time.is_none() {
            self.cpus[cpu].offset += step;
            self.sync(cpu, step);
        }
        self.work(cpu);
        if self.records_switches {
            self.record(cpu, SWITCH, Context::Task, &[1, next as u64 + 1]);
        }
        // The old task is still current for a while after the record.
        if self.random.bool() {
            self.enter(cpu, 1, Context::Task);
            self.exit(cpu);
        }
        self.cpus[cpu].task = next;
        let task = &mut self.tasks[next];
        let moved = std::mem::replace(&mut task.cpu, cpu) != cpu;
        for open in &mut task.stack {
            open.truth.migrations += u64::from(moved);
        }
        self.enter(cpu, FUNCTIONS, Context::Task);
        self.exit(cpu);
    }

    /// The cycles of all calls.
    pub fn grand_total(&self) -> u64 {
        self.calls.values().flatten().map(|call| call.own).sum()
    }

    fn kallsyms(&self) -> String {
        let symbol = |function| format!("{:x} T {}\n", TEXT + 64 * function, name(function));
        (0..=FUNCTIONS).map(symbol).collect()
    }
}

/// The method that takes nothing out, for a machine whose tracer costs nothing.
pub fn gross() -> Method {
    Method {
        gross: true,
        ..Method::default()
    }
}

pub fn open(bytes: &[u8]) -> anyhow::Result<TraceDat> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    TraceDat::read(file)
}

/// Taking calm stretches the quick way must change no call and no finding.
pub fn expect_same_when_calm(trace: &TraceDat) {
    let [mut plain, mut quick] =
        [(); 2].map(|()| Calls::new(trace, 0, &Method::default()).unwrap());
    let (mut events, mut expected) = (trace.events_of(&[0]).unwrap(), Vec::new());
    while let Some(item) = events.next().unwrap() {
        expected.extend(plain.feed(&item).unwrap());
    }
    let (mut found, mut calm) = (Vec::<Call>::new(), 0);
    let each = |batch: &Batch| {
        batch.for_each_piece(|mut events| loop {
            let rest = quick.feed_calm(events, |call| found.push(*call));
            calm += events.len() - rest.len();
            let [event, rest @ ..] = rest else {
                return Ok(());
            };
            found.extend(quick.feed_decoded(&batch.item(trace, event), event.kind)?);
            events = rest;
        })?;
        batch
            .loss
            .map(|loss| quick.feed(&Item::Loss(loss)))
            .transpose()
            .map(drop)
    };
    trace.for_each_batch(0, each).unwrap();
    assert!(
        calm > 100 || trace.clock_was_switched(0),
        "{calm} were calm"
    );
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
    assert_eq!(quick.findings(), plain.findings());
}
