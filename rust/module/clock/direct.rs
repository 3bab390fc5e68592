// SPDX-License-Identifier: GPL-2.0

//! Keeping each CPU's slot in the user page right whenever a program runs there.
//!
//! | what would make it wrong | what is done |
//! |---|---|
//! | perf reloads, moves or removes the counter | the slot is refreshed, in perf's own context |
//! | a step, or another task with other rights | it is refreshed as the task is switched in |
//! | the count gets far from the slot's | it is refreshed at each tick, and by [`read`] |
//! | the right to read counters is taken away | it is disallowed until the next refresh |
//! | the counter leaps | the read that condemns it withdraws the slot |
//!
//! The ordering hooks go by each CPU's latest value, which a program's reads do not advance. So
//! the kernel reads the counter before a task can be followed by another, here or elsewhere.
//!
//! The hooks and the page exist only while something may map it.

use super::cycles::Raw;
use super::ordering::Ordering;
use super::users::{self, User};
use super::Clock;
use crate::pmuclock_core::order::Cpu as _;
use crate::pmuclock_core::user::{Obstacle, Reading};
use crate::sys::cpu::{CpuId, Pinned};
use crate::sys::global::{Global, Lock};
use crate::sys::pmu::Local;
use crate::sys::source::Source;
use crate::sys::user_hooks::{self, Changes, Hooks};
use crate::sys::user_page::{self, Grant, Memory, Page};
use core::sync::atomic::{
    fence,
    Ordering::{Relaxed, SeqCst},
};
use kernel::prelude::*;
use kernel::sync::Arc;

/// The page comes after the hooks and goes before them.
static LIVE: Global<Option<(Page, Hooks)>> = Global::new(Lock::Direct, None);

/// Owns the page and its hooks.
pub(crate) struct Direct;

impl Direct {
    /// Takes both away if nothing may map the page.
    pub(crate) fn follow_users() {
        let mut live = LIVE.lock();
        if Clock::ALL
            .iter()
            .all(|&clock| users::count(clock, User::Mapping) == 0)
        {
            *live = None;
        }
    }

    fn start() -> Result<Arc<Memory>> {
        let mut live = LIVE.lock();
        let (page, _) = match &mut *live {
            Some(live) => live,
            none => {
                let hooks = Hooks::attach::<Self>().map_err(|error| match error {
                    error if error == ENOMEM => error,
                    _ => super::counters::eopnotsupp(),
                })?;
                none.insert((Page::new()?, hooks))
            }
        };
        Ok(page.memory())
    }

    /// Tells the page of offsets that were raised from another CPU.
    pub(super) fn refresh_all() {
        fence(SeqCst);
        for cpu in CpuId::all().filter(|_| Page::exists()) {
            // An offline CPU switches tasks before it runs a program.
            let _ = cpu.run(refresh);
        }
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        *LIVE.lock() = None;
    }
}

/// Interrupts must be off, so that the task's rights cannot change meanwhile.
fn refresh(here: &Pinned) {
    if let Some(slot) = user_page::slot(here) {
        Direct::counter_changed(here);
        slot.allowed
            .store(user_hooks::is_told_it_may_read(here).into(), Relaxed);
    }
}

impl Changes for Direct {
    fn counter_changed(here: &Pinned) {
        if let Some(slot) = user_page::slot(here) {
            slot.refresh(|| {
                let local = Local::new(here);
                let offset = local.cpu().offset().get();
                (!local.is_hidden()).then_some((local, offset))
            });
        }
    }

    fn access_changes(here: &Pinned) {
        if let Some(slot) = user_page::slot(here) {
            slot.allowed.store(0, Relaxed);
        }
    }

    fn hands_over(here: &Pinned) {
        Raw::read(here);
    }

    fn switched_in(here: &Pinned) {
        refresh(here);
    }

    fn timer(here: &Pinned) {
        Raw::read_carefully(here);
        refresh(here);
    }
}

fn obstacle(clock: Clock, here: &Pinned) -> Option<Obstacle> {
    let local = Local::new(here);
    Some(match () {
        () if clock == Clock::KvmHost || user_page::slot(here).is_none() => Obstacle::NoPage,
        () if !local.is_counting() => Obstacle::NoCounter,
        () if local.is_hidden() => Obstacle::Hidden,
        () if user_hooks::may_read_counters(&local) => return None,
        () if user_hooks::has_asked_to_read(here) => Obstacle::Forbidden,
        () => Obstacle::NeedsEvent,
    })
}

/// Reads a clock for a program that could not use its slot, and gives it the best chance next time.
pub(crate) fn read(clock: Clock) -> Result<Reading> {
    Pinned::with_irqs_off(|here| {
        let value = clock.read()?;
        refresh(here);
        Ok(Reading {
            value,
            cpu: here.cpu().number(),
            obstacle: obstacle(clock, here).map_or(0, |obstacle| obstacle as u32),
        })
    })
}

/// A user of a clock, until it is dropped.
struct Counted(Clock);

impl Drop for Counted {
    fn drop(&mut self) {
        users::remove(self.0, User::Mapping);
    }
}

/// An open of `/proc/pmuclock/page` that may be mapped.
pub(crate) struct Mapping {
    memory: Arc<Memory>,
    _user: Counted,
}

impl Grant for Mapping {
    fn new(minor: usize) -> Result<Self> {
        // The device of `kvm_host` gives no right to counts of cycles.
        let clock = Clock::from_index(minor)
            .filter(|&clock| clock != Clock::KvmHost)
            .ok_or(EINVAL)?;
        users::add(clock, User::Mapping);
        let _user = Counted(clock);
        Ordering::follow_users()?;
        let memory = Direct::start()?;
        Ok(Self { memory, _user })
    }

    fn map(&self) -> &Memory {
        // `exec` changes a task's rights without a context switch.
        Pinned::with_irqs_off(refresh);
        &self.memory
    }
}
