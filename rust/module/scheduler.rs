// SPDX-License-Identifier: GPL-2.0

//! The one set of scheduler hooks, and the order in which the features run in them.
//!
//! The hooks are attached only while something needs them, so an idle module costs the scheduler
//! nothing. The user page comes first in each, since the ordering goes by the kernel's latest read
//! of the counter. The sync record comes last, since it gives the step.

use crate::clocks::{self, Hooks};
use crate::pmu::order;
use crate::pmuclock_core::clocks::ClockId;
use crate::sync::{self, Reason};
use crate::sys::cpu::{CpuId, PreemptOff};
use crate::sys::mutex::Mutex;
use crate::sys::sched::{self, Task};
use crate::user_page;
use kernel::prelude::*;

static HOOKS: Mutex<Option<sched::Hooks>> = Mutex::new(c"pmuclock_scheduler", None);

/// Owns the hooks.
pub(crate) struct Scheduler(());

impl Scheduler {
    pub(crate) fn new() -> Self {
        *HOOKS.lock() = Some(sched::Hooks::new());
        Self(())
    }

    pub(crate) fn is_hooked() -> bool {
        HOOKS.lock().as_ref().is_some_and(sched::Hooks::attached)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        *HOOKS.lock() = None;
    }
}

impl Hooks for Scheduler {
    fn update() -> Result {
        let mut hooks = HOOKS.lock();
        let hooks = hooks.as_mut().ok_or(ENODEV)?;
        let is_ordered = |clock: ClockId| clock.has_steps() && clocks::is_in_use(clock);
        let wanted = ClockId::ALL.into_iter().any(is_ordered)
            || sync::is_enabled()
            || user_page::has_counter_readers();
        match (wanted, hooks.attached()) {
            (true, false) => {
                hooks.attach::<Self>()?;
                order::level();
                user_page::refresh_all();
            }
            (false, true) => hooks.detach(),
            _ => {}
        }
        Ok(())
    }
}

impl sched::Events for Scheduler {
    #[inline(always)]
    fn switch(here: &PreemptOff) {
        #[inline(never)]
        fn step_and_record(here: &PreemptOff) {
            sync::record(here, Reason::Switch, order::step(here));
        }

        user_page::catch_up(here);
        // With a record at both ends of each stay, conversion keeps a migrating task's order.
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
            // Linux 6.1 has interrupts on here, and no other record may come between these two.
            PreemptOff::with_irqs_off(|here| {
                sync::record(here, Reason::IdleEnds, order::step(here))
            });
        } else {
            order::step(here);
        }
    }

    #[inline(always)]
    fn wake(here: &PreemptOff, task: &Task) {
        user_page::catch_up(here);
        order::wake(here, task);
    }

    #[inline(always)]
    fn migrate(task: &Task, to: CpuId) {
        order::migrate(task, to);
    }

    #[inline(always)]
    fn timer(here: &PreemptOff) {
        user_page::tick(here);
        if order::publish(here) {
            sync::record(here, Reason::Tick, 0);
        }
    }
}
