// SPDX-License-Identifier: GPL-2.0

//! Each clock's read, its state and its users. [`ClockId`] is the table of clocks.

use crate::guest;
use crate::health::{Fault, Health};
use crate::pmu::{self, counters, Kind, CYCLES, INSTRUCTIONS};
use crate::pmuclock_core::clocks::ClockId;
use crate::sys::cpu::PreemptOff;
use crate::sys::trace_clock::Entry;
use crate::sys::work;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use kernel::prelude::*;

/// The reads, in the order of the table.
static ENTRIES: [Entry; ClockId::COUNT] = [
    Entry::of::<pmu::Ordered<CYCLES>>(),
    Entry::of::<pmu::Raw<CYCLES>>(),
    Entry::of::<guest::KvmHost>(),
    Entry::of::<pmu::Ordered<INSTRUCTIONS>>(),
];

pub(crate) fn entry(clock: ClockId) -> &'static Entry {
    &ENTRIES[clock as usize]
}

/// Reads a clock on behalf of a system call, which can report that the CPU has no counter.
pub(crate) fn read(clock: ClockId) -> Result<u64> {
    match PreemptOff::with(|here| entry(clock).read(here)) {
        // A counter that has ever run is past zero, since starting it takes cycles.
        0 if clock == ClockId::CyclesRaw => Err(Error::from_errno(-(kernel::uapi::ENODATA as i32))),
        value => Ok(value),
    }
}

/// Whether a clock takes new users. Keep preemption off from this call until the user is counted.
pub(crate) fn is_offered(clock: ClockId) -> bool {
    Kind::of(clock).map_or_else(guest::is_offered, counters::is_offered)
}

/// Tells how well a clock works. It may sleep.
pub(crate) fn health(clock: ClockId) -> Health {
    Kind::of(clock).map_or_else(guest::health, counters::health)
}

/// Logs a line whenever a clock gains, changes or loses a fault.
#[derive(Default)]
pub(crate) struct Log([Option<Fault>; ClockId::COUNT]);

impl Log {
    pub(crate) fn changes(&mut self) {
        for (clock, logged) in ClockId::ALL.into_iter().zip(&mut self.0) {
            let (name, Health { state, fault }) = (clock.name(), health(clock));
            if fault == *logged {
                continue;
            }
            *logged = fault;
            match fault {
                Some(fault) => pr_notice!("{} {}: {} ({})\n", name, state, fault, fault.remedy),
                None => pr_notice!("{} {}\n", name, state),
            }
        }
    }
}

/// What a user of a clock is. Users may come and go in any context.
#[derive(Clone, Copy)]
pub(crate) enum User {
    /// A write to `trace_clock` that is under way.
    Selection,
    TraceBuffer,
    PerfEvent,
    OpenDevice,
    /// A recorder that counts further events beside it.
    Counts,
    /// An open of the user page that may be mapped.
    Mapping,
}

struct Users {
    by_kind: [AtomicU32; User::Mapping as usize + 1],
    /// The sum of the others. Adding them up instead could give zero while a write to `trace_clock`
    /// hands the clock over to its buffers.
    total: AtomicU32,
}

static USERS: [Users; ClockId::COUNT] = [const {
    Users {
        by_kind: [const { AtomicU32::new(0) }; User::Mapping as usize + 1],
        total: AtomicU32::new(0),
    }
}; ClockId::COUNT];

impl User {
    /// Counts a user. The first one wakes the poller, which sets up what the clock needs.
    pub(crate) fn add(self, clock: ClockId) {
        let users = &USERS[clock as usize];
        users.by_kind[self as usize].fetch_add(1, SeqCst);
        if users.total.fetch_add(1, SeqCst) == 0 {
            work::kick();
        }
    }

    /// Counts a user if the clock is offered, and tells whether it is.
    pub(crate) fn admit(self, clock: ClockId) -> bool {
        PreemptOff::with(|_| is_offered(clock).then(|| self.add(clock)).is_some())
    }

    /// Undoes [`Self::add`]. The last user wakes the poller, which takes that down again.
    pub(crate) fn remove(self, clock: ClockId) {
        let users = &USERS[clock as usize];
        users.by_kind[self as usize].fetch_sub(1, SeqCst);
        if users.total.fetch_sub(1, SeqCst) == 1 {
            work::kick();
        }
    }

    pub(crate) fn count(self, clock: ClockId) -> u32 {
        USERS[clock as usize].by_kind[self as usize].load(SeqCst)
    }
}

/// A user of a clock, until it is dropped.
pub(crate) struct Use(User, pub(crate) ClockId);

impl Use {
    pub(crate) fn add(user: User, clock: ClockId) -> Self {
        user.add(clock);
        Self(user, clock)
    }

    /// Gives `None` unless the clock is offered.
    pub(crate) fn admit(user: User, clock: ClockId) -> Option<Self> {
        user.admit(clock).then(|| Self(user, clock))
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

pub(crate) fn is_in_use(clock: ClockId) -> bool {
    USERS[clock as usize].total.load(SeqCst) != 0
}

/// The scheduler's hooks, as seen by the features that they call.
pub(crate) trait Hooks: 'static {
    /// Attaches the hooks and starts the counters that any user needs, and gives up the others.
    /// It may sleep.
    fn update() -> Result;
}
