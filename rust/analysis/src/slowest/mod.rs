// SPDX-License-Identifier: GPL-2.0

//! Finds the costliest calls of one function and a typical one, and what happened in them.
//!
//! The recording is read twice. The first pass chooses the calls. The second finds their
//! arguments, their callees, and the times at which they were off their CPU.

mod absence;
mod choice;
mod clock;
mod tree;

pub use absence::{Absence, Waker};
pub use choice::{Chosen, Spent};
pub use tree::{Branch, Node};

use crate::arguments;
use crate::calls::{Call, Calls, Method, Paths, Role};
use crate::overhead::Overhead;
use absence::Absences;
use anyhow::Result;
use choice::Choice;
use clock::Clock;
use pmuclock_formats::tracedat::{Event, Item, TraceDat};
use rustc_hash::FxHashMap;
use tree::Tree;

pub struct Query<'a> {
    pub function: &'a str,
    /// How many of its costliest calls are wanted.
    pub count: usize,
    /// What they are ranked by: 0 is the clock, and the counted events follow.
    pub measure: usize,
}

/// One call, and all that the recording says of it.
pub struct Single {
    pub chosen: Chosen,
    /// When it began, on `CLOCK_MONOTONIC_RAW`, if sync records tell.
    pub began_ns: Option<u64>,
    /// The registers that pass arguments, if the kernel recorded them.
    pub arguments: Vec<u64>,
    pub absences: Vec<Absence>,
}

pub struct Slowest {
    /// The costliest comes first.
    pub calls: Vec<Single>,
    /// The median of the calls that ran in the same context as the costliest.
    pub typical: Single,
    /// The callees of the costliest call and of the typical one. A caller precedes its callees.
    pub tree: Vec<Node>,
    pub paths: Paths,
    /// The tracer's cost in each measure.
    pub overheads: Vec<Overhead>,
}

impl Slowest {
    /// Gives `None` if the function has no call that can be trusted.
    pub fn find(
        trace: &TraceDat,
        buffer: usize,
        method: &Method,
        query: &Query,
        mut progress: impl FnMut(f64),
    ) -> Result<Option<Self>> {
        let mut choice = Choice::new(query.function, query.count, query.measure);
        let first_half = &mut |done| progress(done / 2.0);
        read(trace, buffer, method, first_half, |event, call, calls| {
            if let Some(call) = call {
                choice.offer(event, call, calls);
            }
            Ok(())
        })?;
        let Some((chosen, overheads)) = choice.finish() else {
            return Ok(None);
        };

        let mut tree = Tree::new([&chosen[0], &chosen[chosen.len() - 1]]);
        let mut absences = Absences::new(trace, buffer, &chosen)?;
        let key = |call: &Call| (call.entry.stamp, call.entry.cpu, Some(call.path));
        let entries = chosen.iter().map(|it| (key(&it.call), Vec::new()));
        let mut arguments = FxHashMap::from_iter(entries);
        let second_half = &mut |done| progress(0.5 + done / 2.0);
        let paths = read(trace, buffer, method, second_half, |event, call, calls| {
            let path = calls.path_on(event.cpu);
            if let Some(list) = arguments.get_mut(&(event.stamp, event.cpu, path)) {
                list.extend(arguments::of(trace, event));
            }
            if let Some(call) = call {
                tree.add(call, calls);
            }
            absences.see(event, path, &calls.paths)
        })?;

        let absences = absences.finish();
        let entries = chosen.iter().map(|it| it.call.entry);
        let times = Clock::new(trace, buffer)?.of_all(entries)?;
        let single = |(chosen, began_ns): (&Chosen, Option<u64>)| Single {
            chosen: chosen.clone(),
            began_ns,
            arguments: arguments[&key(&chosen.call)].clone(),
            absences: absences.during(&chosen.call).into(),
        };
        let mut calls = Vec::from_iter(chosen.iter().zip(times).map(single));
        let typical = calls.remove(calls.len() - 1);
        let tree = tree.finish([&calls[0].absences[..], &typical.absences[..]], &paths);
        Ok(Some(Self {
            tree,
            calls,
            typical,
            paths,
            overheads,
        }))
    }
}

/// Shows `visit` each event, with the call that the event ends if that is one to show.
fn read(
    trace: &TraceDat,
    buffer: usize,
    method: &Method,
    progress: &mut dyn FnMut(f64),
    mut visit: impl FnMut(&Event, Option<&Call>, &Calls) -> Result<()>,
) -> Result<Paths> {
    let mut calls = Calls::new(trace, buffer, method)?;
    let (mut events, mut count) = (trace.events_of(&[buffer])?, 0u16);
    while let Some(item) = events.next()? {
        let call = calls.feed(&item)?.filter(|call| call.role == Role::Shown);
        if let Item::Event(event) = item {
            visit(&event, call.as_ref(), &calls)?;
        }
        count = count.wrapping_add(1);
        if count == 0 {
            let (done, size) = events.progress();
            progress(done as f64 / size as f64);
        }
    }
    Ok(calls.paths)
}
