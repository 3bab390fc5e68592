// SPDX-License-Identifier: GPL-2.0

//! What an entry, an exit or a stretch does to the open calls of the task that a CPU is running.

use super::paths::Cue;
use super::stack::{self, Frame, Stack};
use super::{Call, Calls, Cost, Cpu, Cycles, Doubt, Findings, Moment, Paths, Role, MAX_FRAMES};
use pmuclock_formats::tracedat::{Context, Symbols};
use std::ops::Range;

/// The parts of [`Calls`] that concern one CPU's task, so that they are looked up only once.
pub(super) struct Task<'t, 'a> {
    pub cpu: &'t mut Cpu<'a>,
    pub stack: &'t mut Stack,
    pub findings: &'t mut Findings,
    pub paths: &'t mut Paths,
    symbols: &'a Symbols,
    freeing: &'a [(u32, Range<u64>)],
    /// Whether a call of no cycles shows that the counter stood still. It is `None` for a counted
    /// event, which may well not happen in a call, and so takes the clock's word.
    must_advance: Option<bool>,
    stood_still: &'t mut bool,
}

impl<'a> Calls<'a> {
    #[inline(always)]
    pub(super) fn task_on(&mut self, cpu: u32) -> Task<'_, 'a> {
        let cpu = &mut self.cpus[cpu as usize];
        Task {
            stack: &mut self.stacks[cpu.stack],
            cpu,
            findings: &mut self.findings,
            paths: &mut self.paths,
            symbols: &self.trace.symbols,
            freeing: self.freeing,
            must_advance: self.count.is_none().then_some(self.is_pmu),
            stood_still: &mut self.stood_still,
        }
    }
}

impl Task<'_, '_> {
    /// Gives a stretch that ran in `context` to the innermost open call. The result is what the
    /// stretch then counts for.
    #[inline(always)]
    pub fn spend(&mut self, mut cycles: Cycles, context: Context) -> Cycles {
        let Some(top) = self.stack.frames.last_mut() else {
            return cycles;
        };
        // Between two outermost calls of one interrupt, the top frame is the call that was
        // interrupted. That stretch is the interrupt's all the same.
        if context > top.path.context {
            top.cost.interrupts = top.cost.interrupts.wrapping_add(cycles.net);
        } else {
            if top.role == Role::Recording {
                cycles = self.cpu.deduction.of_recording(cycles);
            }
            top.own.add(cycles);
        }
        cycles
    }

    #[inline(always)]
    pub fn enter(&mut self, now: Moment, context: Context, address: u64, depth: u64) {
        self.findings.entries += 1;
        let frames = &self.stack.frames;
        if frames.last().is_some_and(|top| top.depth >= depth) || frames.len() >= MAX_FRAMES {
            self.findings.unpaired +=
                (self.stack).make_room(self.paths, self.symbols, context, address, depth);
        }
        let top = self.stack.frames.last();
        let below = top.map(|top| top.id);
        let (id, path) = self.paths.enter(self.symbols, below, address, context);
        let inherits = top.is_some_and(|top| top.role == Role::Recording) && path.nested;
        let is_now = |(cpu, span): &(u32, Range<u64>)| *cpu == now.cpu && span.contains(&now.stamp);
        let frees = path.cue == Cue::Frees && self.freeing.iter().any(is_now);
        let records = self.stack.is_recorder && path.context == Context::Task;
        let role = match inherits || frees || records {
            true => Role::Recording,
            false => path.role,
        };
        if path.cue == Cue::Resumes && !std::mem::take(&mut self.cpu.arriving) {
            self.stack.doubt(Doubt::UnseenSwitch);
        }
        (self.stack).push(|| Frame::new(id, path, role, address, depth, now));
    }

    /// Whether the top frame is the call that returns here, once any that were lost above it are gone.
    #[inline(always)]
    pub fn find(&mut self, address: u64, depth: u64) -> bool {
        let is_it = |top: &Frame| (top.address, top.depth) == (address, depth);
        if self.stack.frames.last().is_some_and(is_it) {
            return true;
        }
        self.findings.unpaired += self.stack.unwind(depth.saturating_add(1));
        let is_found = self.stack.frames.last().is_some_and(is_it);
        if !is_found {
            self.findings.unpaired += 1 + self.stack.unwind(depth);
            self.stack.doubt(Doubt::LostEvents);
        }
        is_found
    }

    /// Ends the top frame, and hands it to `each`.
    #[inline(always)]
    pub fn finish(&mut self, now: Moment, pid: u32, wall_ns: u64, each: &mut impl FnMut(&Call)) {
        let Some((frame, below)) = self.stack.frames.split_last_mut() else {
            return;
        };
        let mut total = Cost {
            wall_ns,
            ..frame.cost
        };
        total.cycles.add(frame.own);
        if let Some(must_advance) = self.must_advance {
            *self.stood_still = must_advance && total.cycles.gross == 0;
        }
        // Even an empty call takes the tracer's cycles, so none at all means that the counter stood
        // still. If the sync records say that it was ours, perf only paused it to reprogram it.
        if *self.stood_still && frame.doubt.is_none() {
            let steps = self.cpu.steps.as_ref();
            if steps.is_some_and(|steps| steps.vouches_for(now.stamp)) {
                frame.role = Role::Recording;
            } else {
                frame.doubt = Some(Doubt::StoppedCounter);
                self.findings.stopped_cpus.insert(now.cpu);
                stack::doubt(below, Doubt::StoppedCounter);
            }
        }
        if frame.role == Role::Recording {
            self.cpu.deduction.after_probe(total.cycles.gross);
        }
        stack::credit(below, frame, &total);
        each(&Call {
            function: frame.path.function,
            path: frame.id,
            context: frame.path.context,
            periodic: frame.path.periodic,
            role: frame.role,
            pid,
            entry: frame.entry,
            exit: now,
            own: frame.own,
            total,
            total_once: match &frame.reported {
                Some(reported) => total.less(reported),
                None => total,
            },
            doubt: frame.doubt,
            mixed: frame.mixed,
            rough: frame.entry.stamp < self.cpu.unhooked
                && total.cycles.unsure as i64 > total.cycles.net / 4,
        });
        self.stack.frames.truncate(self.stack.frames.len() - 1);
    }
}
