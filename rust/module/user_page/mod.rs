// SPDX-License-Identifier: GPL-2.0

//! The user page, with which programs read the clocks without a system call.
//! Documentation/user-page.md specifies it.
//!
//! For the cycle clocks, each CPU's slot must be right whenever a program runs there:
//!
//! | what would make it wrong | what is done |
//! |---|---|
//! | perf reloads, moves or removes the counter | the slot is refreshed, in perf's own context |
//! | a step, or another task with other rights | it is refreshed as the task is switched in |
//! | the count gets far from the slot's | it is refreshed at each tick, and by [`read`] |
//! | the right to read counters is taken away | it is disallowed until the next refresh |
//! | the counter leaps | the read that finds the leap withdraws the slot |
//!
//! `kvm_host` needs no hook, since a program maps the host's page too and sees its changes. [`read`]
//! fills its CPU's slot, and the slot is emptied whenever the kernel itself stops trusting the host's.
//!
//! The hooks and the pages exist only while something may map them.

mod raw;

use crate::clocks::{self, Hooks, User};
use crate::guest;
use crate::health::eopnotsupp;
use crate::pmu::{self, Local, Raw};
use crate::pmuclock_core::clocks::{ClockId, Source};
use crate::pmuclock_core::order::Cpu as _;
use crate::pmuclock_core::user::{Header, Obstacle, Reading};
use crate::sys::cpu::{CpuId, PreemptOff};
use crate::sys::cpu_slots::Allocation;
use crate::sys::mutex::Mutex;
use crate::sys::procfs::{Dir, File};
use crate::sys::trace_clock::TraceClock as _;
use crate::sys::vmalloc::UserMemory;
use core::marker::PhantomData;
use core::sync::atomic::{
    fence, AtomicBool,
    Ordering::{Relaxed, SeqCst},
};
use kernel::prelude::*;
use kernel::sync::Arc;
use raw::{file::Grant, Changes};

struct Pages {
    /// The page comes after the hooks and goes before them.
    cycles: Option<(Allocation, raw::Hooks)>,
    kvm_host: Option<Allocation>,
}

impl Pages {
    const NONE: Self = Self {
        cycles: None,
        kvm_host: None,
    };

    /// Gives the page for the clocks of `source`, and makes it if need be.
    fn get(&mut self, source: Source) -> Result<Arc<UserMemory>> {
        let page = match (source, &mut self.cycles, &mut self.kvm_host) {
            (Source::Pmu, Some((page, _)), _) | (Source::Host, _, Some(page)) => page,
            (Source::Host, _, none) => none.insert(guest::USER_SLOTS.allocate(Header::words)?),
            (Source::Pmu, none, _) => {
                let hooks = raw::Hooks::attach::<UserPage>();
                let refused = hooks.as_ref().is_err_and(|&error| error != ENOMEM);
                REFUSED.store(refused, Relaxed);
                let hooks = hooks.map_err(|error| if refused { eopnotsupp() } else { error })?;
                &none
                    .insert((pmu::USER_SLOTS.allocate(Header::words)?, hooks))
                    .0
            }
        };
        Ok(page.memory())
    }
}

static PAGES: Mutex<Pages> = Mutex::new(c"pmuclock_user_page", Pages::NONE);

/// Whether the kernel refused the hooks when they were last asked for. It is not in [`PAGES`], which
/// is held across grace periods that the status must not wait for.
static REFUSED: AtomicBool = AtomicBool::new(false);

/// Owns `/proc/pmuclock/page`, the pages and the hooks.
pub(crate) struct UserPage {
    _file: File,
}

impl UserPage {
    pub(crate) fn new<H: Hooks>(dir: Arc<Dir>) -> Result<Self> {
        raw::file::create::<Mapping<H>>(dir, c"page").map(|_file| Self { _file })
    }
}

impl Drop for UserPage {
    fn drop(&mut self) {
        *PAGES.lock() = Pages::NONE;
    }
}

fn has_readers(source: Source) -> bool {
    let is_mapped = |clock: ClockId| clock.source() == source && User::Mapping.count(clock) != 0;
    ClockId::ALL.into_iter().any(is_mapped)
}

/// Whether a program may be reading the counters, which takes the scheduler's hooks.
pub(crate) fn has_counter_readers() -> bool {
    has_readers(Source::Pmu)
}

/// Frees each page, with its hooks, once no open file may map it.
pub(crate) fn poll() {
    let mut pages = PAGES.lock();
    if !has_readers(Source::Pmu) {
        pages.cycles = None;
    }
    if !has_readers(Source::Host) {
        pages.kvm_host = None;
    }
}

pub(crate) fn is_on() -> bool {
    pmu::USER_SLOTS.exists() || guest::USER_SLOTS.exists()
}

/// Why programs cannot read the cycle clocks directly on this kernel.
pub(crate) fn obstacle() -> Option<&'static str> {
    let refused = "ftrace refused a hook: a function is inlined, or kernel.ftrace_enabled was 0";
    raw::obstacle().or(REFUSED.load(Relaxed).then_some(refused))
}

/// Refreshes every CPU's slot, after another CPU has raised their offsets.
pub(crate) fn refresh_all() {
    fence(SeqCst);
    for cpu in CpuId::all().filter(|_| pmu::USER_SLOTS.exists()) {
        // An offline CPU switches tasks before it runs a program.
        let _ = cpu.run(refresh);
    }
}

/// Interrupts must be off, so that the task's rights cannot change meanwhile.
fn refresh(here: &PreemptOff) {
    if let Some(slot) = pmu::USER_SLOTS.here(here) {
        UserPage::counter_changed(here);
        slot.allowed
            .store(pmu::user_is_allowed(here).into(), Relaxed);
    }
}

/// Reads the counter, if the running task may have done so itself. The ordering goes by the
/// kernel's latest read, so this must come before the task is switched out or wakes another.
#[inline(always)]
pub(crate) fn catch_up(here: &PreemptOff) {
    #[inline(never)]
    fn read(here: &PreemptOff) {
        Raw::read(here);
    }

    if pmu::USER_SLOTS.exists() {
        read(here);
    }
}

/// Keeps this CPU's slot close to its count. Interrupts must be off.
#[inline(always)]
pub(crate) fn tick(here: &PreemptOff) {
    if pmu::USER_SLOTS.exists() {
        Raw::read_carefully(here);
        refresh(here);
    }
}

impl Changes for UserPage {
    fn counter_changed(here: &PreemptOff) {
        if let Some(slot) = pmu::USER_SLOTS.here(here) {
            slot.refresh(|| {
                let local = Local::new(here);
                let offset = local.cpu().offset().get();
                (!local.is_hidden()).then_some((local, offset))
            });
        }
    }

    fn access_changes(here: &PreemptOff) {
        if let Some(slot) = pmu::USER_SLOTS.here(here) {
            slot.allowed.store(0, Relaxed);
        }
    }

    fn switched_in(here: &PreemptOff) {
        refresh(here);
    }
}

/// Brings this CPU's slot up to date, and tells what would still keep the task from using it.
fn prepare(clock: ClockId, here: &PreemptOff) -> Option<Obstacle> {
    if clock.source() == Source::Host {
        return match guest::USER_SLOTS.exists() {
            true => (!guest::share_line(here)).then_some(Obstacle::Unsynchronised),
            false => Some(Obstacle::NoPage),
        };
    }
    refresh(here);
    let local = Local::new(here);
    Some(match () {
        () if !pmu::USER_SLOTS.exists() => Obstacle::NoPage,
        () if !local.is_counting() => Obstacle::NoCounter,
        () if local.is_hidden() => Obstacle::Hidden,
        () if local.user_may_read() => return None,
        () if raw::has_asked_to_read(here) => Obstacle::Forbidden,
        () => Obstacle::NeedsEvent,
    })
}

/// Reads a clock for a program that could not use its slot, and prepares the slot for its next try.
pub(crate) fn read(clock: ClockId) -> Result<Reading> {
    PreemptOff::with_irqs_off(|here| {
        Ok(Reading {
            value: clocks::read(clock)?,
            cpu: here.cpu().number(),
            obstacle: prepare(clock, here).map_or(0, |obstacle| obstacle as u32),
        })
    })
}

/// A user of a clock, until it is dropped.
struct Counted(ClockId);

impl Drop for Counted {
    fn drop(&mut self) {
        User::Mapping.remove(self.0);
    }
}

/// An open of `/proc/pmuclock/page` that may be mapped.
struct Mapping<H> {
    memory: Arc<UserMemory>,
    user: Counted,
    _hooks: PhantomData<fn() -> H>,
}

impl<H: Hooks> Grant for Mapping<H> {
    fn new(minor: usize) -> Result<Self> {
        let clock = ClockId::from_minor(minor).ok_or(EINVAL)?;
        User::Mapping.add(clock);
        let user = Counted(clock);
        if clock.source() == Source::Pmu {
            H::update()?;
        }
        // The device of `kvm_host` gives no right to counts of cycles, so it has a page of its own.
        let memory = PAGES.lock().get(clock.source())?;
        Ok(Self {
            memory,
            user,
            _hooks: PhantomData,
        })
    }

    fn shows_host_page(&self) -> bool {
        self.user.0.source() == Source::Host
    }

    fn memory(&self) -> &UserMemory {
        // `exec` changes a task's rights without a context switch.
        PreemptOff::with_irqs_off(refresh);
        &self.memory
    }
}
