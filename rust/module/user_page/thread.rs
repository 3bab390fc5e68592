// SPDX-License-Identifier: GPL-2.0

//! `/proc/pmuclock/thread`, which gives a thread a [`ThreadPage`] and with it its own cycles.
//!
//! A perf event of the thread could count the same, but would take another counter, would need
//! perf's permission, and on a machine with two kinds of core would count on only one kind.

use super::raw::file::Grant;
use crate::clocks::{Hooks, Use, User};
use crate::pmu::{self, Kind};
use crate::pmuclock_core::clocks::ClockId;
use crate::pmuclock_core::thread::ThreadPage;
use crate::sys::cpu::PreemptOff;
use crate::sys::mutex::Mutex;
use crate::sys::rcu_table::{Keyed, RcuTable};
use crate::sys::sched::Task;
use crate::sys::task::TaskRef;
use crate::sys::vmalloc::UserMemory;
use core::marker::PhantomData;
use kernel::prelude::*;
use kernel::sync::Arc;

/// How many pages can exist at once. It keeps the table sparse, since every switch searches that.
const MAX_PAGES: usize = 1024;

static THREADS: RcuTable<Thread> = RcuTable::new();
/// How many [`Admitted`] exist.
static COUNT: Mutex<usize> = Mutex::new(c"pmuclock_threads", 0);

struct Thread {
    task: TaskRef,
    memory: Arc<UserMemory>,
}

impl Keyed for Thread {
    #[inline(always)]
    fn key(&self) -> usize {
        self.task.id()
    }
}

/// Stops the clocks of the task that leaves this CPU, and starts those of the one that follows.
/// It does no harm to run twice for one switch, as it may while the scheduler's hooks are replaced.
#[inline(always)]
pub(crate) fn switch(here: &PreemptOff, previous: &Task, next: &Task) {
    if !THREADS.is_unused() {
        switch_threads(here, previous, next);
    }
}

/// It is not inlined, so that a switch with no thread's clock need not save its registers.
#[inline(never)]
fn switch_threads(here: &PreemptOff, previous: &Task, next: &Task) {
    #[inline(never)]
    fn update(here: &PreemptOff, thread: &Thread, change: impl FnOnce(&ThreadPage, u64)) {
        if let Some(page) = thread.memory.as_slice().first() {
            change(page, pmu::read(here, Kind::Cycles));
        }
    }

    for thread in THREADS.get(previous.id(), here) {
        update(here, thread, ThreadPage::switch_out);
    }
    for thread in THREADS.get(next.id(), here) {
        update(here, thread, ThreadPage::switch_in);
    }
}

/// One of the [`MAX_PAGES`].
struct Admitted(());

impl Admitted {
    fn new() -> Result<Self> {
        let mut count = COUNT.lock();
        if *count == MAX_PAGES {
            return Err(ENOSPC);
        }
        *count += 1;
        Ok(Self(()))
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut count = COUNT.lock();
        *count -= 1;
        if *count == 0 {
            THREADS.reset();
        }
    }
}

/// An open of the file, which counts for the thread that showed it the device.
pub(super) struct ThreadClock<H> {
    memory: Arc<UserMemory>,
    place: usize,
    _admitted: Admitted,
    _user: Use,
    _hooks: PhantomData<fn() -> H>,
}

impl<H: Hooks> Grant for ThreadClock<H> {
    fn new(minor: usize) -> Result<Self> {
        if ClockId::from_minor(minor) != Some(ClockId::CyclesRaw) {
            return Err(EINVAL);
        }
        let _admitted = Admitted::new()?;
        let _user = Use::add(User::Mapping, ClockId::CyclesRaw);
        H::update()?;

        let memory = Arc::new(UserMemory::zeroed(size_of::<ThreadPage>())?, GFP_KERNEL)?;
        let page = memory.as_slice::<ThreadPage>().first().ok_or(EINVAL)?;
        let place = THREADS.insert(Thread {
            task: TaskRef::current(),
            memory: memory.clone(),
        })?;
        // The hook may have run since the insertion, with no base yet. This starts again from zero.
        PreemptOff::with(|here| page.start(pmu::read(here, Kind::Cycles)));
        Ok(Self {
            memory,
            place,
            _admitted,
            _user,
            _hooks: PhantomData,
        })
    }

    fn memory(&self) -> &UserMemory {
        &self.memory
    }

    fn shows_host_page(&self) -> bool {
        false
    }
}

impl<H> Drop for ThreadClock<H> {
    fn drop(&mut self) {
        THREADS.remove(self.place);
    }
}
