// SPDX-License-Identifier: GPL-2.0

//! One task's open calls. They go with the task from CPU to CPU.

use super::paths::{Cue, Path, PathId, Paths, Role};
use super::{cost::Deduction, Cost, Cycles, Doubt, Moment, MAX_FRAMES};
use pmuclock_formats::tracedat::{Context, Symbols};
use std::iter;

/// The depth of a region or a uprobed function, which no call in the kernel has.
pub const USER: u64 = u64::MAX;

pub struct Frame {
    pub id: PathId,
    pub path: Path,
    /// This is the path's role, unless this one call turns out to be the recording's own work.
    pub role: Role,
    /// For a uprobed function, this is its stack pointer.
    pub address: u64,
    pub depth: u64,
    /// Whether an interrupt hit it between its return and the record of that. Before Linux 6.10 it
    /// has given up its depth by then, so the interrupt's calls have the same one.
    pub returning: bool,
    /// Whether its task has moved to another kind of core since it began.
    pub mixed: bool,
    pub entry: Moment,
    /// Its own cycles so far, including those of the callees that are not shown.
    pub own: Cycles,
    /// What its shown callees took, and all interrupts and switches.
    pub cost: Cost,
    /// In a recursion, the part of its total that inner calls of the same function have already
    /// reported. It is boxed because few calls recurse, and a small frame is much faster.
    pub reported: Option<Box<Cost>>,
    pub doubt: Option<Doubt>,
}

impl Frame {
    #[inline(always)]
    pub fn new(
        id: PathId,
        path: &Path,
        role: Role,
        address: u64,
        depth: u64,
        entry: Moment,
    ) -> Self {
        Self {
            id,
            path: *path,
            role,
            address,
            depth,
            returning: false,
            mixed: false,
            entry,
            own: Cycles::default(),
            cost: Cost::default(),
            reported: None,
            doubt: None,
        }
    }
}

/// A task's pid. The CPU is added for the idle tasks, which all have pid 0, and on the raw clock.
pub type Key = (u32, Option<u32>);

#[derive(Default)]
pub struct Stack {
    /// The task that owns this stack, or `None` while it is spare.
    pub key: Option<Key>,
    /// Where and when the task was last seen.
    pub cpu: u32,
    pub stamp: u64,
    pub is_recorder: bool,
    /// Whether the kernel is reporting a mark for it. The calls that do so get no frames.
    pub in_trap: bool,
    pub frames: Vec<Frame>,
}

impl Stack {
    /// Whether it is in a trap, and no interrupt has come on top of that.
    #[inline(always)]
    pub fn runs_trap(&self) -> bool {
        self.in_trap && self.frames.last().is_none_or(|top| top.depth == USER)
    }

    /// Unlike `Vec::push`, this has the frame made in its place, and not copied there.
    #[inline(always)]
    pub fn push(&mut self, frame: impl Fn() -> Frame) {
        self.frames.extend(iter::repeat_with(frame).take(1));
    }

    /// Drops the calls that an entry at `depth` shows to have returned unseen, and counts them.
    #[inline(never)]
    pub fn make_room(
        &mut self,
        paths: &mut Paths,
        symbols: &Symbols,
        context: Context,
        address: u64,
        mut depth: u64,
    ) -> u64 {
        if let Some(top) = self.frames.last_mut().filter(|top| top.depth == depth) {
            let (_, path) = paths.enter(symbols, Some(top.id), address, context);
            top.returning |= path.context > top.path.context;
            depth = depth.saturating_add(top.returning.into());
        }
        match self.frames.len() >= MAX_FRAMES {
            true => self.clear(),
            false => self.unwind(depth),
        }
    }

    /// Drops every open call, and counts them.
    pub fn clear(&mut self) -> u64 {
        self.in_trap = false;
        self.frames.drain(..).count() as u64
    }

    /// Makes the frames from `index` on a part of the one below them, and counts them.
    pub fn abandon(&mut self, index: usize) -> u64 {
        let count = self.frames.len() - index;
        for _ in 0..count {
            if let Some(mut frame) = self.frames.pop() {
                frame.role = Role::Folded;
                credit(&mut self.frames, &frame, &Cost::default());
            }
        }
        count as u64
    }

    /// Casts doubt on every open call.
    pub fn doubt(&mut self, why: Doubt) {
        doubt(&mut self.frames, why);
    }

    /// Drops the calls at `depth` and deeper, whose returns were never seen, and counts them.
    pub fn unwind(&mut self, depth: u64) -> u64 {
        let is_lost = |frame: &&Frame| (depth..USER).contains(&frame.depth);
        let dropped = self.frames.iter().rev().take_while(is_lost).count();
        if dropped > 0 {
            self.frames.truncate(self.frames.len() - dropped);
            self.doubt(Doubt::LostEvents);
        }
        dropped as u64
    }

    /// Marks the innermost open call that has `cue`, and its open callees, as the recording's own
    /// work. Callees that have already returned were given to the caller, and cannot be changed.
    #[cold]
    pub fn disown(&mut self, cue: Cue, deduction: &Deduction) {
        let context = self.frames.last().map(|top| top.path.context);
        let frames = self.frames.iter().rev();
        let mut frames = frames.take_while(|frame| Some(frame.path.context) == context);
        let count = frames.position(|frame| frame.path.cue == cue);
        let first = self.frames.len() - count.map_or(0, |n| n + 1);
        for frame in &mut self.frames[first..] {
            frame.role = Role::Recording;
            frame.own = deduction.of_recording(frame.own);
        }
    }
}

/// Casts doubt on these calls. The first reason stays.
#[cold]
pub fn doubt(frames: &mut [Frame], why: Doubt) {
    for frame in frames {
        frame.doubt.get_or_insert(why);
    }
}

/// Adds a call that has ended, and took `total`, to the `frames` below it.
#[inline(always)]
pub fn credit(frames: &mut [Frame], call: &Frame, total: &Cost) {
    let shown = call.role == Role::Shown;
    if call.path.recursive {
        let trusted = shown && call.doubt.is_none();
        let reported = trusted.then_some(total).or(call.reported.as_deref());
        let mut outer = frames.iter_mut().rev();
        let outer = outer.find(|frame| frame.path.function == call.path.function);
        if let Some((outer, reported)) = outer.zip(reported) {
            let sum = outer.reported.get_or_insert_default();
            sum.add(reported);
            sum.wall_ns = sum.wall_ns.wrapping_add(reported.wall_ns);
        }
    }
    let Some(below) = frames.last_mut() else {
        return;
    };
    if !call.path.nested {
        below.cost.add(&Cost {
            interrupts: total.cycles.net.wrapping_add(total.interrupts),
            switches: total.switches,
            migrations: total.migrations,
            ..Cost::default()
        });
    } else if shown {
        below.cost.add(total);
    } else {
        below.own.add(call.own);
        below.cost.add(&call.cost);
    }
}
