// SPDX-License-Identifier: GPL-2.0

//! Keeping `pmu_cycles` and `pmu_instructions` in order across CPUs. The scheduler's hooks call
//! these functions with the clocks that are to be kept so, and [`order`] explains their words.

use super::raw::{Kind, Which};
use super::read::{read, read_carefully};
use crate::pmuclock_core::order::{self, Cpu as _, Rising};
use crate::sys::cpu::{self, CpuId, PreemptOff};
use crate::sys::sched::Task;
use crate::sys::time;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

/// Every switch reads the marks, so nothing that is written more often may share their cache line.
#[repr(align(128))]
struct Marks([Rising; Kind::ALL.len()]);

#[inline(always)]
fn mark(kind: Kind) -> &'static Rising {
    static MARKS: Marks = Marks([const { Rising::new() }; Kind::ALL.len()]);
    &MARKS.0[kind as usize]
}

/// How far each clock's offset was raised, by [`Kind`].
pub(crate) type Steps = [u64; Kind::ALL.len()];

/// Brings every CPU up to the latest stamp of any, after a time without the hooks.
pub(crate) fn level(kind: Kind) {
    order::level(CpuId::all().map(|cpu| kind.on(cpu)));
}

/// Whether a [`step`] could be needed. It does not read the counters.
#[inline(always)]
pub(crate) fn is_behind(here: &PreemptOff, kinds: &[Kind]) -> bool {
    let is_behind = |&kind: &Kind| order::is_behind(kind.here(here), mark(kind));
    kinds.iter().any(is_behind)
}

/// Raises this CPU's offsets as far as is needed.
#[inline(always)]
pub(crate) fn step(here: &PreemptOff, kinds: &[Kind]) -> Steps {
    let mut steps = Steps::default();
    for &kind in kinds {
        steps[kind as usize] = order::step(kind.here(here), mark(kind), || read(here, kind));
    }
    steps
}

/// Raises the marks, at most once a jiffy, and tells whether it did. The careful read checks the
/// stamp against the counter's pace first, since a leap that was published would spread to every
/// CPU for good.
#[inline(always)]
pub(crate) fn publish(here: &PreemptOff, kinds: &[Kind]) -> bool {
    let (published, now) = (&Kind::Cycles.here(here).published, time::jiffies());
    let due = published.load(Relaxed) != now;
    if due {
        published.store(now, Relaxed);
        for &kind in kinds {
            let count = read_carefully(here, Which::Clock(kind));
            mark(kind).raise(count.wrapping_add(kind.here(here).offset().get()));
        }
    }
    due
}

/// Has the task's CPU reach this one's stamps before the task runs.
#[inline(always)]
pub(crate) fn wake(here: &PreemptOff, kinds: &[Kind], task: &Task) {
    let cpu = task.cpu();
    for &kind in kinds {
        let (waker, home) = (kind.here(here), kind.on(cpu));
        if !ptr::eq(waker, home) {
            order::wake(waker, home);
        }
    }
    // A task whose dequeue was delayed can be moved by the load balancer at this very moment.
    // Either `migrate` sees what was just written, or this sees the task leave.
    cpu::full_barrier();
    if task.is_leaving(cpu) {
        for &kind in kinds {
            mark(kind).raise(kind.here(here).latest_stamp());
        }
    }
}

/// Has the task's new CPU reach the stamps of its old one.
#[inline(always)]
pub(crate) fn migrate(kinds: &[Kind], task: &Task, to: CpuId) {
    // Pairs with the one in `wake`.
    cpu::full_barrier();
    for &kind in kinds {
        order::migrate(kind.on(task.cpu()), kind.on(to));
    }
}
