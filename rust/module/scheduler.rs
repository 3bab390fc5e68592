// SPDX-License-Identifier: GPL-2.0

//! The one set of scheduler hooks, and the order in which the features run in them.
//!
//! The hooks are attached only while something needs them, so an idle module costs the scheduler
//! nothing. In each hook the user page runs first, because it reads the counter on behalf of a
//! program that has read it directly, and the ordering relies on that read. The sync record is made
//! last, because it says how far the ordering stepped.

use crate::clocks::{self, Hooks};
use crate::pmu::{counters, order, Kind, Which};
use crate::pmuclock_core::clocks::ClockId;
use crate::sync::{self, Reason, NO_STEPS};
use crate::sys::cpu::{CpuId, PreemptOff};
use crate::sys::mutex::Mutex;
use crate::sys::sched::{self, Task};
use crate::user_page;
use core::mem;
use kernel::prelude::*;

/// Which form of the hooks is attached. Each does all that those above it do.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Detached,
    /// They keep `pmu_cycles` in order and make sync records.
    Plain,
    /// They serve the user page.
    UserPage,
    /// They keep `pmu_instructions` in order, whose counter runs for just as long.
    Instructions,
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
        matches!(*HOOKS.lock(), Some((_, form)) if form != Form::Detached)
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
        let wanted = if clocks::is_in_use(ClockId::Instructions) {
            Form::Instructions
        } else if user_page::has_counter_readers() {
            Form::UserPage
        } else if clocks::is_in_use(ClockId::Cycles) || sync::is_enabled() {
            Form::Plain
        } else {
            Form::Detached
        };
        match wanted {
            _ if wanted == *form => return Ok(()),
            Form::Detached => hooks.detach(),
            Form::Plain => hooks.attach::<Features<false, false>>()?,
            Form::UserPage => hooks.attach::<Features<true, false>>()?,
            Form::Instructions => hooks.attach::<Features<true, true>>()?,
        }
        let old = mem::replace(form, wanted);
        if old == Form::Detached {
            order::level(Kind::Cycles);
        } else if old == Form::Instructions {
            counters::release(&[Which::Clock(Kind::Instructions)]);
        }
        if wanted == Form::Instructions {
            counters::acquire_for(Kind::Instructions);
            order::level(Kind::Instructions);
        }
        user_page::refresh_all();
        Ok(())
    }
}

/// Each form of the hooks is compiled apart, so that the usual one need not test for the rarer
/// features.
struct Features<const USER_PAGE: bool, const INSTRUCTIONS: bool>;

impl<const USER_PAGE: bool, const INSTRUCTIONS: bool> Features<USER_PAGE, INSTRUCTIONS> {
    const KINDS: &[Kind] = match INSTRUCTIONS {
        true => &Kind::ALL,
        false => &[Kind::Cycles],
    };

    #[inline(never)]
    fn step_and_record(here: &PreemptOff, reason: Reason) {
        sync::record(here, reason, Self::step(here));
    }

    #[inline(always)]
    fn step(here: &PreemptOff) -> order::Steps {
        let steps = order::step(here, Self::KINDS);
        // Every form does this, since it may still be running when another has replaced it.
        if steps != NO_STEPS {
            user_page::stepped(here);
        }
        steps
    }
}

impl<const USER_PAGE: bool, const INSTRUCTIONS: bool> sched::Events
    for Features<USER_PAGE, INSTRUCTIONS>
{
    #[inline(always)]
    fn switch(here: &PreemptOff, previous: &Task, next: &Task) {
        if USER_PAGE {
            user_page::switch_out(here, Self::KINDS);
            user_page::thread::switch(here, previous, next);
        }
        // Every switch gets a sync record, even without a step. A task's stamps then convert to
        // times that are still in order after it has migrated.
        if order::is_behind(here, Self::KINDS) || sync::is_enabled() {
            Self::step_and_record(here, Reason::Switch);
        }
    }

    #[inline(always)]
    fn idle_begins(here: &PreemptOff) {
        order::publish(here, Self::KINDS);
        sync::record(here, Reason::IdleBegins, NO_STEPS);
    }

    #[inline(always)]
    fn idle_ends(here: &PreemptOff) {
        if sync::is_enabled() {
            // Linux 6.1 has interrupts on here, and a tick's record must not come between the step
            // and the record that tells of it.
            PreemptOff::with_irqs_off(|here| Self::step_and_record(here, Reason::IdleEnds));
        } else {
            Self::step(here);
        }
    }

    #[inline(always)]
    fn wake(here: &PreemptOff, task: &Task) {
        if USER_PAGE {
            user_page::catch_up(here, Self::KINDS);
        }
        order::wake(here, Self::KINDS, task);
    }

    #[inline(always)]
    fn migrate(task: &Task, to: CpuId) {
        order::migrate(Self::KINDS, task, to);
    }

    #[inline(always)]
    fn timer(here: &PreemptOff) {
        if USER_PAGE {
            user_page::tick(here);
        }
        if order::publish(here, Self::KINDS) {
            sync::record(here, Reason::Tick, NO_STEPS);
        }
    }
}
