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
//! `kvm_host` needs no hook, since a program sees the host's changes for itself. [`read`] issues its
//! CPU's voucher, and whatever ends the kernel's own trust in the host's slot revokes it.
//!
//! The hooks and the pages exist only while something may map them.

use super::cycles::Raw;
use super::ordering::Ordering;
use super::users::{self, User};
use super::{kvm_host, Clock};
use crate::pmuclock_core::order::Cpu as _;
use crate::pmuclock_core::user::{Obstacle, Reading};
use crate::sys::cpu::{CpuId, Pinned};
use crate::sys::global::{Global, Lock};
use crate::sys::page_file::Grant;
use crate::sys::pmu::Local;
use crate::sys::source::Source;
use crate::sys::user_hooks::{self, Changes, Hooks};
use crate::sys::user_page::{Memory, Page, SLOTS, VOUCHERS};
use core::sync::atomic::{
    fence, AtomicBool,
    Ordering::{Relaxed, SeqCst},
};
use kernel::prelude::*;
use kernel::sync::Arc;

struct Live {
    /// The page comes after the hooks and goes before them.
    cycles: Option<(Page, Hooks)>,
    kvm_host: Option<Page>,
}

impl Live {
    const NONE: Self = Self {
        cycles: None,
        kvm_host: None,
    };
}

static LIVE: Global<Live> = Global::new(Lock::Direct, Live::NONE);

/// Whether the kernel refused the hooks when they were last asked for.
static REFUSED: AtomicBool = AtomicBool::new(false);

/// Owns the pages and the hooks.
pub(crate) struct Direct;

impl Direct {
    /// Takes away what nothing may map.
    pub(crate) fn follow_users() {
        let mut live = LIVE.lock();
        let unmapped = |clock| users::count(clock, User::Mapping) == 0;
        if unmapped(Clock::Cycles) && unmapped(Clock::CyclesRaw) {
            live.cycles = None;
        }
        if unmapped(Clock::KvmHost) {
            live.kvm_host = None;
        }
    }

    pub(crate) fn is_on() -> bool {
        SLOTS.exists() || VOUCHERS.exists()
    }

    /// Why programs cannot read the cycle clocks directly on this kernel.
    pub(crate) fn obstacle() -> Option<&'static str> {
        let refused =
            "ftrace refused a hook: a function is inlined, or kernel.ftrace_enabled was 0";
        user_hooks::obstacle().or(REFUSED.load(Relaxed).then_some(refused))
    }

    fn start_cycles() -> Result<Arc<Memory>> {
        Ordering::follow_users()?;
        let mut live = LIVE.lock();
        let (page, _) = match &mut live.cycles {
            Some(live) => live,
            none => {
                let hooks = Hooks::attach::<Self>();
                REFUSED.store(hooks.as_ref().is_err_and(|&error| error != ENOMEM), Relaxed);
                let hooks = hooks.map_err(|error| match error {
                    error if error == ENOMEM => error,
                    _ => super::counters::eopnotsupp(),
                })?;
                none.insert((SLOTS.publish()?, hooks))
            }
        };
        Ok(page.memory())
    }

    fn start_kvm_host() -> Result<Arc<Memory>> {
        Ok(match &mut LIVE.lock().kvm_host {
            Some(page) => page.memory(),
            none => none.insert(VOUCHERS.publish()?).memory(),
        })
    }

    /// Tells the page of offsets that were raised from another CPU.
    pub(super) fn refresh_all() {
        fence(SeqCst);
        for cpu in CpuId::all().filter(|_| SLOTS.exists()) {
            // An offline CPU switches tasks before it runs a program.
            let _ = cpu.run(refresh);
        }
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        *LIVE.lock() = Live::NONE;
    }
}

/// Interrupts must be off, so that the task's rights cannot change meanwhile.
fn refresh(here: &Pinned) {
    if let Some(slot) = SLOTS.here(here) {
        Direct::counter_changed(here);
        slot.allowed
            .store(user_hooks::is_told_it_may_read(here).into(), Relaxed);
    }
}

impl Changes for Direct {
    fn counter_changed(here: &Pinned) {
        if let Some(slot) = SLOTS.here(here) {
            slot.refresh(|| {
                let local = Local::new(here);
                let offset = local.cpu().offset().get();
                (!local.is_hidden()).then_some((local, offset))
            });
        }
    }

    fn access_changes(here: &Pinned) {
        if let Some(slot) = SLOTS.here(here) {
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

/// Makes this CPU's slot as usable as it can be, and tells what is left in the way.
fn prepare(clock: Clock, here: &Pinned) -> Option<Obstacle> {
    if clock == Clock::KvmHost {
        return match VOUCHERS.exists() {
            true => (!kvm_host::vouch(here)).then_some(Obstacle::Unsynchronised),
            false => Some(Obstacle::NoPage),
        };
    }
    refresh(here);
    let local = Local::new(here);
    Some(match () {
        () if !SLOTS.exists() => Obstacle::NoPage,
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
        Ok(Reading {
            value: clock.read()?,
            cpu: here.cpu().number(),
            obstacle: prepare(clock, here).map_or(0, |obstacle| obstacle as u32),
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
    user: Counted,
}

impl Grant for Mapping {
    fn new(minor: usize) -> Result<Self> {
        let clock = Clock::from_index(minor).ok_or(EINVAL)?;
        users::add(clock, User::Mapping);
        let user = Counted(clock);
        // The device of `kvm_host` gives no right to counts of cycles.
        let memory = match clock {
            Clock::Cycles | Clock::CyclesRaw => Direct::start_cycles(),
            Clock::KvmHost => Direct::start_kvm_host(),
        }?;
        Ok(Self { memory, user })
    }

    fn has_window(&self) -> bool {
        self.user.0 == Clock::KvmHost
    }

    fn map(&self) -> &Memory {
        // `exec` changes a task's rights without a context switch.
        Pinned::with_irqs_off(refresh);
        &self.memory
    }
}
