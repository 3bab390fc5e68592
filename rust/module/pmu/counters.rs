// SPDX-License-Identifier: GPL-2.0

//! Keeping the counters that are wanted running on every CPU, through hotplug, suspend and a
//! crowded PMU.

use super::raw::mediated::{self, MediatedPmu};
use super::raw::{any_counting, event, Kind, Which};
use super::state::{health_of, Counter, GuestCycles, Settings, State};
use crate::health::Health;
use crate::pmuclock_core::counts;
use crate::sys::cpu::CpuId;
use crate::sys::hotplug::{self, Hotplug};
use crate::sys::mutex::Mutex;
use crate::sys::notifier::Registration;
use crate::sys::rcu;
use crate::sys::suspend::{self, Suspend};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use kernel::prelude::*;

struct All {
    /// Every possible CPU's counter, for each of [`Which::all`].
    counters: [KVec<Counter>; Which::COUNT],
    settings: Settings,
}

static ALL: Mutex<All> = Mutex::new(
    c"pmuclock_counters",
    All {
        counters: [const { KVec::new() }; Which::COUNT],
        settings: Settings {
            wanted: [None; Which::COUNT],
            guests: GuestCycles::Included,
            suspended: false,
        },
    },
);

/// Whether any CPU's PMU knows how to count instructions. Probes ask this, and cannot take the lock.
static HAS_INSTRUCTIONS: AtomicBool = AtomicBool::new(false);

/// Applies `f` to each counter. The caller holds the hotplug lock, which perf may take.
fn update(mut f: impl FnMut(&mut Counter, &mut Settings)) {
    let all = &mut *ALL.lock();
    for counter in all.counters.iter_mut().flat_map(|set| set.iter_mut()) {
        f(counter, &mut all.settings);
    }
    let is_able = |c: &Counter| !matches!(c.state(), State::Offline | State::NoEvent);
    let instructions = &all.counters[Which::Clock(Kind::Instructions).position()];
    HAS_INSTRUCTIONS.store(instructions.iter().any(is_able), Relaxed);
}

/// Shows `f` every possible CPU's counter.
pub(crate) fn inspect<R>(which: Which, f: impl FnOnce(&[Counter]) -> R) -> R {
    f(&ALL.lock().counters[which.position()])
}

pub(crate) fn guests() -> GuestCycles {
    ALL.lock().settings.guests
}

/// Whether a clock takes new users. Any context will do.
///
/// The cycle counter, which always runs, is what shows that the PMU works.
pub(crate) fn is_offered(kind: Kind) -> bool {
    any_counting() && (kind == Kind::Cycles || HAS_INSTRUCTIONS.load(Relaxed))
}

pub(crate) fn health(kind: Kind) -> Health {
    let own = inspect(Which::Clock(kind), health_of);
    match any_counting() || own.state == "counting" {
        true => own,
        false => inspect(Which::Clock(Kind::Cycles), health_of),
    }
}

/// Has a counter count `event` on every CPU, until [`release`]. The two must alternate.
pub(crate) fn acquire(which: Which, event: &counts::Event) {
    hotplug::hold(|| {
        update(|counter, settings| {
            if counter.which == which && counter.state() != State::Offline {
                settings.wanted[which.position()] = Some(*event);
                counter.start(settings);
            }
        })
    });
}

/// As [`acquire`], for the event of a clock.
pub(crate) fn acquire_for(kind: Kind) {
    acquire(Which::Clock(kind), &event::of_clock(kind));
}

/// Fails unless the counter is counting on every online CPU.
pub(crate) fn check(which: Which) -> Result {
    inspect(which, |counters| {
        counters.iter().try_for_each(|c| match c.state() {
            State::Counting | State::Offline => Ok(()),
            State::PmuFull => Err(ENOSPC),
            State::NoPmu | State::NoEvent | State::NotCounting => Err(ENOENT),
            State::Failed(error) => Err(error),
            State::Idle | State::Suspended | State::Restarting => Err(EAGAIN),
        })
    })
}

/// Gives the counters back to perf. Reads stand still from then on.
pub(crate) fn release(these: &[Which]) {
    let for_each = |f: &mut dyn FnMut(&mut Counter, &mut Settings)| {
        hotplug::hold(|| {
            update(|counter, settings| {
                if these.contains(&counter.which) && counter.state() != State::Offline {
                    f(counter, settings);
                }
            })
        })
    };
    for_each(&mut |counter, settings| {
        settings.wanted[counter.which.position()] = None;
        counter.stop(State::Idle);
    });
    rcu::synchronize_idle();
    for_each(&mut |counter, settings| {
        counter.event = None;
        counter.start(settings);
    });
}

/// Frees the table, after the registrations that use it.
struct Table;

impl Drop for Table {
    fn drop(&mut self) {
        ALL.lock().counters = [const { KVec::new() }; Which::COUNT];
    }
}

/// Owns the counters.
pub(crate) struct Counters {
    _hotplug: hotplug::Registration,
    _suspend: Registration,
    _kvm: Registration,
    _table: Table,
}

impl Counters {
    /// Starts to count cycles, which goes on for as long as the module is loaded.
    pub(crate) fn start(exclude_guest: bool) -> Result<Self> {
        let table = Table;
        {
            let all = &mut *ALL.lock();
            let cycles = Which::Clock(Kind::Cycles).position();
            all.settings.wanted[cycles] = Some(event::of_clock(Kind::Cycles));
            if exclude_guest {
                all.settings.guests = GuestCycles::Excluded;
            }
            for (set, which) in all.counters.iter_mut().zip(Which::all()) {
                *set = KVec::with_capacity(CpuId::all().count(), GFP_KERNEL)?;
                for cpu in CpuId::all() {
                    set.push(Counter::new(cpu, which), GFP_KERNEL)?;
                }
            }
        }
        let kvm = mediated::register::<Self>()?;
        if mediated::is_enabled() {
            Self::enabled();
        }
        let suspend = suspend::register::<Self>()?;
        Ok(Self {
            _hotplug: hotplug::Registration::new::<Self>(c"pmuclock:online")?,
            _suspend: suspend,
            _kvm: kvm,
            _table: table,
        })
    }

    /// Restarts the counters that can be. It disturbs no CPU that is counting.
    pub(crate) fn poll() {
        hotplug::hold(|| {
            update(|counter, settings| {
                if counter.state() == State::Restarting {
                    counter.discard_leap();
                }
                if counter.is_worth_a_try() {
                    counter.start(settings);
                }
            })
        });
    }
}

impl Hotplug for Counters {
    fn online(cpu: CpuId) {
        update(|counter, settings| {
            if counter.cpu == cpu {
                counter.start(settings);
            }
        });
    }

    /// Perf detaches an offline CPU's events for good, so the next one carries the count on.
    fn offline(cpu: CpuId) {
        update(|counter, _| {
            if counter.cpu == cpu {
                counter.stop(State::Offline);
                counter.event = None;
            }
        });
    }
}

/// The boot CPU stays online through a suspend, which resets its counters all the same.
impl Suspend for Counters {
    fn suspending(suspending: bool) {
        ALL.lock().settings.suspended = suspending;
        if !suspending {
            return Self::poll();
        }
        hotplug::hold(|| {
            update(|counter, _| {
                if counter.event.is_some() {
                    counter.stop(State::Suspended);
                }
            })
        });
    }
}

/// An event that counts in guests would keep this KVM from creating vCPUs.
impl MediatedPmu for Counters {
    fn enabled() {
        let was_included = {
            let guests = &mut ALL.lock().settings.guests;
            let was_included = *guests == GuestCycles::Included;
            if was_included {
                *guests = GuestCycles::Mediated;
            }
            was_included
        };
        hotplug::hold(|| {
            update(|counter, settings| {
                if was_included && counter.event.is_some() {
                    counter.stop(State::Suspended);
                    counter.event = None;
                    counter.start(settings);
                }
            })
        });
    }
}
