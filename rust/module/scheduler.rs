// SPDX-License-Identifier: GPL-2.0

//! The one set of scheduler hooks, and the order in which the features run in them.
//!
//! The hooks are attached only while something needs them, so an idle module costs the scheduler
//! nothing. In each hook the user page runs first, because it reads the counter on behalf of a
//! program that has read it directly, and the ordering relies on that read. The sync record is made
//! last, because it says how far the ordering stepped.

use crate::clocks::{self, Hooks};
use crate::pmu::order;
use crate::pmuclock_core::clocks::ClockId;
use crate::sync::{self, Reason};
use crate::sys::cpu::{CpuId, PreemptOff};
use crate::sys::mutex::Mutex;
use crate::sys::sched::{self, Task};
use crate::user_page;
use core::mem;
use kernel::prelude::*;

/// Which form of the hooks is attached.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Detached,
    /// They keep `pmu_cycles` in order and make sync records.
    Plain,
    /// They serve the user page as well.
    Full,
}

static HOOKS: Mutex<Option<(sched::Hooks, Form)>> = Mutex::new(c"pmuclock_scheduler", None);

/// Owns the hooks.
pub(crate) struct Scheduler(());

impl Scheduler {
    pub(crate) fn new() -> Self {
        *HOOKS.lock() = Some((sched::Hooks::new(), Form::Detached));
        Self(())
    }

    pub(crate) fn is_hooked() -> bool {
        matches!(*HOOKS.lock(), Some((_, Form::Plain | Form::Full)))
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        *HOOKS.lock() = None;
    }
}

impl Hooks for Scheduler {
    fn update() -> Result {
        let mut guard = HOOKS.lock();
        let (hooks, form) = guard.as_mut().ok_or(ENODEV)?;
        let is_ordered = |clock: ClockId| clock.has_steps() && clocks::is_in_use(clock);
        let wanted = if user_page::has_counter_readers() {
            Form::Full
        } else if ClockId::ALL.into_iter().any(is_ordered) || sync::is_enabled() {
            Form::Plain
        } else {
            Form::Detached
        };
        match wanted {
            _ if wanted == *form => return Ok(()),
            Form::Detached => hooks.detach(),
            Form::Plain => hooks.attach::<Features<false>>()?,
            Form::Full => hooks.attach::<Features<true>>()?,
        }
        if mem::replace(form, wanted) == Form::Detached {
            order::level();
            user_page::refresh_all();
        }
        Ok(())
    }
}

/// The hooks are compiled twice, so that the usual form need not test for the rarer features.
struct Features<const FULL: bool>;

impl<const FULL: bool> sched::Events for Features<FULL> {
    #[inline(always)]
    fn switch(here: &PreemptOff) {
        #[inline(never)]
        fn step_and_record(here: &PreemptOff) {
            sync::record(here, Reason::Switch, order::step(here));
        }

        if FULL {
            user_page::catch_up(here);
        }
        // Every switch gets a sync record, even without a step. A task's stamps then convert to times
        // that are still in order after it has migrated.
        if order::is_behind(here) || sync::is_enabled() {
            step_and_record(here);
        }
    }

    #[inline(always)]
    fn idle_begins(here: &PreemptOff) {
        order::publish(here);
        sync::record(here, Reason::IdleBegins, 0);
    }

    #[inline(always)]
    fn idle_ends(here: &PreemptOff) {
        if sync::is_enabled() {
            // Linux 6.1 has interrupts on here, and a tick's record must not come between the step
            // and the record that tells of it.
            PreemptOff::with_irqs_off(|here| {
                sync::record(here, Reason::IdleEnds, order::step(here))
            });
        } else {
            order::step(here);
        }
    }

    #[inline(always)]
    fn wake(here: &PreemptOff, task: &Task) {
        if FULL {
            user_page::catch_up(here);
        }
        order::wake(here, task);
    }

    #[inline(always)]
    fn migrate(task: &Task, to: CpuId) {
        order::migrate(task, to);
    }

    #[inline(always)]
    fn timer(here: &PreemptOff) {
        if FULL {
            user_page::tick(here);
        }
        if order::publish(here) {
            sync::record(here, Reason::Tick, 0);
        }
    }
}
