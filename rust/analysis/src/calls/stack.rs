// SPDX-License-Identifier: GPL-2.0

//! One task's open calls. They go with the task from CPU to CPU.

use super::paths::{Path, PathId};
use super::{Cost, Doubt};

pub struct Frame {
    pub id: PathId,
    pub path: Path,
    pub address: u64,
    pub depth: u64,
    /// Whether an interrupt hit it between its return and the record of that. Before Linux 6.10 it
    /// has given up its depth by then, so the interrupt's calls have the same one.
    pub returning: bool,
    pub cpu: u32,
    pub stamp: u64,
    pub gap: Option<u64>,
    pub own: u64,
    pub children: u64,
    pub cost: Cost,
    /// The part of `cost` that trusted inner calls of the same function have reported.
    pub reported: Cost,
    pub doubt: Option<Doubt>,
}

/// A task: its pid, and its CPU where the pid alone does not tell.
pub type Key = (u32, Option<u32>);

#[derive(Default)]
pub struct Stack {
    /// `None` while no task has it.
    pub key: Option<Key>,
    /// Where and when the task was last seen.
    pub cpu: u32,
    pub stamp: u64,
    pub frames: Vec<Frame>,
}

impl Stack {
    /// Casts doubt on every open call. The first reason stays.
    #[cold]
    pub fn doubt(&mut self, doubt: Doubt) {
        for frame in &mut self.frames {
            frame.doubt.get_or_insert(doubt);
        }
    }

    /// Drops the calls at `depth` and deeper, whose returns were never seen, and counts them.
    #[inline]
    pub fn unwind(&mut self, depth: u64) -> u64 {
        let mut dropped = 0;
        while self.frames.last().is_some_and(|top| top.depth >= depth) {
            self.frames.pop();
            dropped += 1;
        }
        if dropped > 0 {
            self.doubt(Doubt::LostEvents);
        }
        dropped
    }

    /// Adds a call that has just been popped to those below it.
    #[inline]
    pub fn credit(&mut self, call: &Frame) {
        if let Some(outer) = call.path.recursion {
            let reported = call.doubt.map_or(&call.cost, |_| &call.reported);
            if let Some(outer) = self.frames.iter_mut().nth_back(outer as usize) {
                outer.reported.add(reported);
                outer.reported.wall_ns = outer.reported.wall_ns.wrapping_add(reported.wall_ns);
            }
        }
        let Some(below) = self.frames.last_mut() else {
            return;
        };
        if call.path.caller.is_some() {
            below.children += 1;
            below.cost.add(&call.cost);
        } else {
            below.cost.add(&Cost {
                interrupts: call.cost.cycles.wrapping_add(call.cost.interrupts),
                switches: call.cost.switches,
                migrations: call.cost.migrations,
                ..Cost::default()
            });
        }
    }
}
