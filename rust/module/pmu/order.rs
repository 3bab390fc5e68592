// SPDX-License-Identifier: GPL-2.0

//! Keeping `pmu_cycles` in order across CPUs. The scheduler's hooks call these functions, and
//! [`order`] explains their words.

use super::raw::CPUS;
use super::{Ordered, Raw};
use crate::pmuclock_core::order::{self, Cpu as _, Rising};
use crate::sys::cpu::{self, CpuId, PreemptOff};
use crate::sys::sched::Task;
use crate::sys::time;
use crate::sys::trace_clock::TraceClock as _;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

/// Every switch reads the mark, so nothing that is written more often may share its cache line.
#[repr(align(128))]
struct Mark(Rising);

static MARK: Mark = Mark(Rising::new());

/// Brings every CPU up to the latest stamp of any, after a time without the hooks.
pub(crate) fn level() {
    order::level(CpuId::all().map(|cpu| CPUS.on(cpu)));
}

/// Whether a [`step`] could be needed. It does not read the counter.
#[inline(always)]
pub(crate) fn is_behind(here: &PreemptOff) -> bool {
    order::is_behind(CPUS.here(here), &MARK.0)
}

/// Raises this CPU's offset as far as is needed, and returns by how much.
#[inline(always)]
pub(crate) fn step(here: &PreemptOff) -> u64 {
    order::step(CPUS.here(here), &MARK.0, || Raw::read(here))
}

/// Raises the mark, at most once a jiffy, and tells whether it did. The careful read checks the stamp
/// against the counter's pace first, since a leap that was published would spread to every CPU
/// for good.
#[inline(always)]
pub(crate) fn publish(here: &PreemptOff) -> bool {
    let (published, now) = (&CPUS.here(here).published, time::jiffies());
    let due = published.load(Relaxed) != now;
    if due {
        published.store(now, Relaxed);
        MARK.0.raise(Ordered::read_carefully(here));
    }
    due
}

/// Has the task's CPU reach this one's stamp before the task runs.
#[inline(always)]
pub(crate) fn wake(here: &PreemptOff, task: &Task) {
    let cpu = task.cpu();
    let (waker, home) = (CPUS.here(here), CPUS.on(cpu));
    if !ptr::eq(waker, home) {
        order::wake(waker, home);
    }
    // A task whose dequeue was delayed can be moved by the load balancer at this very moment.
    // Either `migrate` sees what was just written, or this sees the task leave.
    cpu::full_barrier();
    if task.is_leaving(cpu) {
        MARK.0.raise(waker.latest_stamp());
    }
}

/// Has the task's new CPU reach the stamp of its old one.
#[inline(always)]
pub(crate) fn migrate(task: &Task, to: CpuId) {
    // Pairs with the one in `wake`.
    cpu::full_barrier();
    order::migrate(CPUS.on(task.cpu()), CPUS.on(to));
}
