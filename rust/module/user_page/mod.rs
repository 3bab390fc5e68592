// SPDX-License-Identifier: GPL-2.0

//! The user page, with which programs read the clocks without a system call.
//! Documentation/user-page.md specifies it.
//!
//! The cycle clocks share one page, and `pmu_instructions` has another. Each CPU's slot in them
//! must be right whenever a program runs there:
//!
//! | what would make it wrong | what is done |
//! |---|---|
//! | perf reloads, moves or removes the counter | the slot is refreshed, in perf's own context |
//! | a step | it is refreshed straight afterwards |
//! | another task, with other rights | it is allowed or disallowed as the task is switched in |
//! | the count gets far from the slot's | it is refreshed at each tick, and by [`read`] |
//! | the right to read counters is taken away | it is disallowed until the next refresh |
//! | the counter leaps | the read that finds the leap withdraws the slot |
//!
//! `kvm_host` needs no hook, since a program maps the host's page too and sees its changes. [`read`]
//! fills its CPU's slot, and the slot is emptied whenever the kernel itself stops trusting the host's.
//!
//! The hooks and the pages exist only while something may map them.

mod raw;
pub(crate) mod thread;

use crate::clocks::{self, Hooks, Use, User};
use crate::guest;
use crate::health::eopnotsupp;
use crate::pmu::{self, Kind, Local, Which};
use crate::pmuclock_core::clocks::ClockId;
use crate::pmuclock_core::order::Cpu as _;
use crate::pmuclock_core::user::{Header, Obstacle, Reading};
use crate::sys::cpu::{per_cpu, Area, CpuId, PreemptOff};
use crate::sys::cpu_slots::Allocation;
use crate::sys::mutex::Mutex;
use crate::sys::procfs::{Dir, File};
use crate::sys::vmalloc::UserMemory;
use core::marker::PhantomData;
use core::sync::atomic::{
    compiler_fence, fence, AtomicBool,
    Ordering::{Relaxed, SeqCst},
};
use kernel::prelude::*;
use kernel::sync::Arc;
use raw::{file::Grant, Changes};

struct Pages {
    /// By [`Kind`]. These pages come after the hooks, and go before them.
    counters: [Option<Allocation>; Kind::ALL.len()],
    hooks: Option<Watch>,
    kvm_host: Option<Allocation>,
}

impl Pages {
    const NONE: Self = Self {
        counters: [None, None],
        hooks: None,
        kvm_host: None,
    };

    /// Gives the page of a clock, and makes it if need be.
    fn get(&mut self, clock: ClockId) -> Result<Arc<UserMemory>> {
        let kind = Kind::of(clock);
        if kind.is_some() && self.hooks.is_none() {
            let hooks = Watch::new();
            let refused = hooks.as_ref().is_err_and(|&error| error != ENOMEM);
            REFUSED.store(refused, Relaxed);
            self.hooks = Some(hooks.map_err(|error| if refused { eopnotsupp() } else { error })?);
        }
        let place = kind.map_or(&mut self.kvm_host, |kind| &mut self.counters[kind as usize]);
        let page = match (place, kind) {
            (Some(page), _) => page,
            (none, Some(kind)) => none.insert(kind.user_slots().allocate(Header::words)?),
            (none, None) => none.insert(guest::USER_SLOTS.allocate(Header::words)?),
        };
        Ok(page.memory())
    }
}

per_cpu! {
    /// False only if the running task has had no right to read counters since it was switched in.
    static MAY_HAVE_READ: AtomicBool = AtomicBool::new(false);
}

/// The hooks on the counters, and on the right to read them.
struct Watch {
    _hooks: raw::Hooks,
}

impl Watch {
    fn new() -> Result<Self> {
        let _hooks = raw::Hooks::attach::<UserPage>()?;
        CpuId::all().for_each(|cpu| MAY_HAVE_READ.on(cpu).store(true, Relaxed));
        Ok(Self { _hooks })
    }
}

impl Drop for Watch {
    /// The last reader may still be running, and [`switch_out`] will no longer see it go.
    fn drop(&mut self) {
        for cpu in CpuId::online().filter(|_| cfg!(CONFIG_ARM64)) {
            // A CPU that has gone offline meanwhile is reset before it runs a program.
            let _ = cpu.run(|here| (!raw::has_asked_to_read(here)).then(|| pmu::forbid_user(here)));
        }
    }
}

static PAGES: Mutex<Pages> = Mutex::new(c"pmuclock_user_page", Pages::NONE);

/// Whether the kernel refused the hooks when they were last asked for. It is not in [`PAGES`], which
/// is held across grace periods that the status must not wait for.
static REFUSED: AtomicBool = AtomicBool::new(false);

/// Owns `/proc/pmuclock/page` and `thread`, the pages and the hooks.
pub(crate) struct UserPage {
    _files: [File; 2],
}

impl UserPage {
    pub(crate) fn new<H: Hooks>(dir: Arc<Dir>) -> Result<Self> {
        let _files = [
            raw::file::create::<Mapping<H>>(dir.clone(), c"page")?,
            raw::file::create::<thread::ThreadClock<H>>(dir, c"thread")?,
        ];
        Ok(Self { _files })
    }
}

impl Drop for UserPage {
    fn drop(&mut self) {
        *PAGES.lock() = Pages::NONE;
    }
}

/// Whether a program may map the page of this kind, or with `None` that of `kvm_host`.
fn has_readers(kind: Option<Kind>) -> bool {
    let is_mapped = |clock: ClockId| Kind::of(clock) == kind && User::Mapping.count(clock) != 0;
    ClockId::ALL.into_iter().any(is_mapped)
}

/// Whether a program may be reading the counters, which takes the scheduler's hooks.
pub(crate) fn has_counter_readers() -> bool {
    Kind::ALL.into_iter().any(|kind| has_readers(Some(kind)))
}

fn has_counter_page() -> bool {
    Kind::ALL.iter().any(|kind| kind.user_slots().exists())
}

/// Frees each page, with its hooks, once no open file may map it.
pub(crate) fn poll() {
    let mut pages = PAGES.lock();
    for kind in Kind::ALL {
        if !has_readers(Some(kind)) {
            pages.counters[kind as usize] = None;
        }
    }
    if !has_counter_page() {
        pages.hooks = None;
    }
    if !has_readers(None) {
        pages.kvm_host = None;
    }
}

pub(crate) fn is_on() -> bool {
    has_counter_page() || guest::USER_SLOTS.exists()
}

/// Why programs cannot read the cycle clocks directly on this kernel.
pub(crate) fn obstacle() -> Option<&'static str> {
    let refused = "ftrace refused a hook: a function is inlined, or kernel.ftrace_enabled was 0";
    raw::obstacle().or(REFUSED.load(Relaxed).then_some(refused))
}

/// Refreshes every CPU's slot, after another CPU has raised their offsets.
pub(crate) fn refresh_all() {
    fence(SeqCst);
    for cpu in CpuId::all().filter(|_| has_counter_page()) {
        // An offline CPU's slot is unusable until it is refreshed.
        let _ = cpu.run(refresh);
    }
}

fn refresh(here: &PreemptOff) {
    stepped(here);
    UserPage::switched_in(here);
}

/// Brings this CPU's slots up to date with its offsets.
#[inline(always)]
pub(crate) fn stepped(here: &PreemptOff) {
    for kind in Kind::ALL.into_iter().filter(|k| k.user_slots().exists()) {
        UserPage::counter_changed(here, kind);
    }
}

#[inline(always)]
fn set_allowed(here: &PreemptOff, allowed: bool) {
    for kind in Kind::ALL {
        if let Some(slot) = kind.user_slots().here(here) {
            slot.allowed.store(allowed.into(), Relaxed);
        }
    }
}

/// Reads the counters that the running task may have read itself. The ordering goes by the
/// kernel's latest read, so this must come before the task is switched out or wakes another.
#[inline(always)]
pub(crate) fn catch_up(here: &PreemptOff, kinds: &[Kind]) {
    if MAY_HAVE_READ.here(here).load(Relaxed) {
        read_mapped(here, kinds);
    }
}

#[inline(always)]
fn read_mapped(here: &PreemptOff, kinds: &[Kind]) {
    for &kind in kinds.iter().filter(|kind| kind.user_slots().exists()) {
        pmu::read(here, kind);
    }
}

/// Sees the running task off this CPU. Interrupts must be off.
///
/// On arm64, perf decides who may read counters whenever it starts the PMU, which our counter's
/// overflow makes it do. It does not always start it at a switch: not for a task whose events are all
/// for the other kind of core, and not for one that has closed them. The next task would inherit the
/// right, so it is taken away here. If the next task has it too, perf gives it back.
#[inline(always)]
pub(crate) fn switch_out(here: &PreemptOff, kinds: &[Kind]) {
    let may_have_read = MAY_HAVE_READ.here(here);
    if may_have_read.load(Relaxed) {
        read_mapped(here, kinds);
        may_have_read.store(!pmu::forbid_user(here), Relaxed);
    }
}

/// Keeps this CPU's slots close to their counts. Interrupts must be off.
#[inline(always)]
pub(crate) fn tick(here: &PreemptOff) {
    for kind in Kind::ALL.into_iter().filter(|k| k.user_slots().exists()) {
        pmu::read_carefully(here, Which::Clock(kind));
    }
    refresh(here);
}

impl Changes for UserPage {
    fn counter_changed(here: &PreemptOff, kind: Kind) {
        if let Some(slot) = kind.user_slots().here(here) {
            slot.refresh(|| {
                let (local, cpu) = Local::with_cpu(Area::new(here), kind);
                (!local.is_hidden()).then_some((local, cpu.offset().get()))
            });
        }
    }

    fn access_changes(here: &PreemptOff) {
        MAY_HAVE_READ.here(here).store(true, Relaxed);
        if cfg!(CONFIG_X86_64) {
            set_allowed(here, false);
        }
    }

    #[inline(always)]
    fn switched_in(here: &PreemptOff) {
        let allowed = pmu::user_is_allowed(here);
        set_allowed(here, allowed);
        if allowed {
            MAY_HAVE_READ.here(here).store(true, Relaxed);
            // An interrupt may have taken the right away since it was asked for.
            compiler_fence(SeqCst);
            if !pmu::user_is_allowed(here) {
                set_allowed(here, false);
            }
        }
    }
}

/// Brings this CPU's slot up to date, and tells what would still keep the task from using it.
fn prepare(clock: ClockId, here: &PreemptOff) -> Option<Obstacle> {
    let Some(kind) = Kind::of(clock) else {
        return match guest::USER_SLOTS.exists() {
            true => (!guest::share_line(here)).then_some(Obstacle::Unsynchronised),
            false => Some(Obstacle::NoPage),
        };
    };
    refresh(here);
    let local = Local::new(here, Which::Clock(kind));
    Some(match () {
        () if !kind.user_slots().exists() => Obstacle::NoPage,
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

/// An open of `/proc/pmuclock/page` that may be mapped.
struct Mapping<H> {
    memory: Arc<UserMemory>,
    user: Use,
    _hooks: PhantomData<fn() -> H>,
}

impl<H: Hooks> Grant for Mapping<H> {
    fn new(minor: usize) -> Result<Self> {
        let clock = ClockId::from_minor(minor).ok_or(EINVAL)?;
        let user = Use::add(User::Mapping, clock);
        if Kind::of(clock).is_some() {
            H::update()?;
        }
        // The device of `kvm_host` gives no right to counts of cycles, so it has a page of its own.
        let memory = PAGES.lock().get(clock)?;
        Ok(Self {
            memory,
            user,
            _hooks: PhantomData,
        })
    }

    fn shows_host_page(&self) -> bool {
        Kind::of(self.user.1).is_none()
    }

    fn memory(&self) -> &UserMemory {
        // `exec` changes a task's rights without a context switch.
        PreemptOff::with_irqs_off(refresh);
        &self.memory
    }
}
