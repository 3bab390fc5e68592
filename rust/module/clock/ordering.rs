// SPDX-License-Identifier: GPL-2.0

//! The scheduler hooks that step `pmu_cycles`; [`order`] has the vocabulary.
//!
//! They are attached only while the clock has a user, so an idle module costs the scheduler nothing.

use super::cycles::{Ordered, Raw};
use super::direct::Direct;
use super::sync::{self, Reason};
use super::{users, Clock};
use crate::pmuclock_core::order::{self, Cpu as _, Rising};
use crate::sys::cpu::{self, CpuId, Pinned};
use crate::sys::global::{Global, Lock};
use crate::sys::pmu::CPUS;
use crate::sys::sched::{Hooks, Scheduler, Task};
use crate::sys::source::Source;
use crate::sys::{sync_event, time};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use kernel::prelude::*;

/// Every switch reads the mark, so nothing that is written more often may share its cache line.
#[repr(align(128))]
struct Mark(Rising);

static MARK: Mark = Mark(Rising::new());
static HOOKS: Global<Option<Hooks>> = Global::new(Lock::Ordering, None);

/// Owns the hooks.
pub(crate) struct Ordering(());

impl Ordering {
    pub(crate) fn new() -> Self {
        *HOOKS.lock() = Some(Hooks::new());
        Self(())
    }

    /// Attaches the hooks if the clock or the sync event has a user, and detaches them otherwise.
    pub(crate) fn follow_users() -> Result {
        let mut hooks = HOOKS.lock();
        let hooks = hooks.as_mut().ok_or(ENODEV)?;
        let wanted = users::any(Clock::Cycles) || sync_event::is_enabled();
        match (wanted, hooks.attached()) {
            (true, false) => {
                hooks.attach::<Self>()?;
                order::level(CpuId::all().map(|cpu| CPUS.on(cpu)));
                Direct::refresh_all();
            }
            (false, true) => hooks.detach(),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn is_on() -> bool {
        HOOKS.lock().as_ref().is_some_and(Hooks::attached)
    }
}

impl Drop for Ordering {
    fn drop(&mut self) {
        *HOOKS.lock() = None;
    }
}

#[inline(always)]
fn step(here: &Pinned) -> u64 {
    order::step(CPUS.here(here), &MARK.0, || Raw::read(here))
}

/// Raises the mark, at most once a jiffy. The careful read checks the stamp against the counter's
/// pace first, since a leap that was published would spread to every CPU for good.
#[inline(always)]
fn publish(here: &Pinned) -> bool {
    let (published, now) = (&CPUS.here(here).published, time::jiffies());
    let due = published.load(Relaxed) != now;
    if due {
        published.store(now, Relaxed);
        MARK.0.raise(Ordered::read_carefully(here));
    }
    due
}

impl Scheduler for Ordering {
    #[inline(always)]
    fn switch(here: &Pinned) {
        #[inline(never)]
        fn step_and_record(here: &Pinned) {
            sync::record(here, Reason::Switch, step(here));
        }

        // With a record at both ends of each stay, conversion keeps a migrating task's order.
        if order::is_behind(CPUS.here(here), &MARK.0) || sync_event::is_enabled() {
            step_and_record(here);
        }
    }

    #[inline(always)]
    fn idle_begins(here: &Pinned) {
        publish(here);
        sync::record(here, Reason::IdleBegins, 0);
    }

    #[inline(always)]
    fn idle_ends(here: &Pinned) {
        sync::record(here, Reason::IdleEnds, step(here));
    }

    #[inline(always)]
    fn wake(here: &Pinned, task: &Task) {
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

    #[inline(always)]
    fn migrate(task: &Task, to: CpuId) {
        // Pairs with the one in `wake`.
        cpu::full_barrier();
        order::migrate(CPUS.on(task.cpu()), CPUS.on(to));
    }

    #[inline(always)]
    fn timer(here: &Pinned) {
        if publish(here) {
            sync::record(here, Reason::Tick, 0);
        }
    }
}
