// SPDX-License-Identifier: GPL-2.0

//! Keeping a counter running on every CPU, through hotplug, suspend and a crowded PMU.
//!
//! ```text
//!                     +--> NoPmu, NotCounting: until the CPU is plugged again, if it never counted
//!                     |
//! Offline --> Starting+--> PmuFull, Failed: tried again at each poll
//!              ^  ^   |       ^
//!              |  |   +--> Counting --> Restarting: its count leapt
//!              |  |           |             |
//!              |  +------ Suspended         |
//!              +----------------------------+
//! ```

use super::raw::event::{Event, Stopped};
use super::raw::mediated::{self, MediatedPmu};
use super::raw::CPUS;
use crate::health::{eopnotsupp, Fault, Health};
use crate::pmuclock_core::order::Cpu as _;
use crate::sys::cpu::CpuId;
use crate::sys::hotplug::{self, Hotplug};
use crate::sys::mutex::Mutex;
use crate::sys::notifier::Registration;
use crate::sys::suspend::{self, Suspend};
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Offline,
    Counting,
    Suspended,
    PmuFull,
    Restarting,
    NotCounting,
    NoPmu,
    Failed(Error),
}

impl State {
    /// The word that the status gives.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Counting => "counting",
            Self::Suspended => "suspended",
            Self::PmuFull => "pmu-full",
            Self::Restarting => "restarting",
            Self::NotCounting => "not-counting",
            Self::NoPmu => "no-pmu",
            Self::Failed(_) => "failed",
        }
    }

    fn fault(self) -> Option<Fault> {
        Some(match self {
            Self::Offline | Self::Counting => return None,
            Self::Suspended => Fault::new("the machine is suspending", "it counts again on resume"),
            Self::PmuFull => Fault::new(
                "the PMU is full",
                "stop a perf session that pins events, or set kernel.nmi_watchdog=0",
            ),
            Self::Restarting => Fault::new(
                "the counter leapt and is restarting",
                "if it recurs, find the firmware or program that writes to the PMU",
            ),
            Self::NotCounting => Fault::new(
                "the PMU barely counts",
                "in a VM, give it a real virtual PMU, e.g. QEMU -cpu host,pmu=on",
            ),
            Self::NoPmu => Fault::new("no PMU", "in a VM, enable it, e.g. QEMU -cpu host,pmu=on"),
            Self::Failed(error) => Fault {
                error: Some(error),
                ..Fault::new("perf refused the counter", "it is tried again every second")
            },
        })
    }
}

/// Whether the count includes the cycles that guests run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GuestCycles {
    Included,
    Excluded,
    /// Excluded, because KVM's mediated vPMU hands the whole PMU to its guests.
    Mediated,
}

/// One CPU's counter.
pub(crate) struct Counter {
    pub(crate) cpu: CpuId,
    pub(crate) leaps: u32,
    state: State,
    event: Option<Event>,
}

impl Counter {
    /// Its state at this moment, which the poller may have yet to act on.
    pub(crate) fn state(&self) -> State {
        match (&self.event, self.state) {
            (Some(event), State::Counting) if !event.is_published() => State::Restarting,
            (Some(event), State::Counting) if event.is_refused() => State::PmuFull,
            (_, state) => state,
        }
    }

    pub(crate) fn index(&self) -> Option<i32> {
        self.event
            .as_ref()
            .filter(|_| self.state() == State::Counting)
            .map(Event::index)
    }

    fn start(&mut self, guests: &mut GuestCycles) {
        let event = match self
            .event
            .take()
            .map_or_else(|| new_event(self.cpu, guests), Ok)
        {
            Ok(event) => event,
            Err(error) => {
                let absent = [ENOENT, ENODEV, eopnotsupp()].contains(&error);
                self.state = if absent {
                    State::NoPmu
                } else {
                    State::Failed(error)
                };
                return;
            }
        };
        self.state = match event.start() {
            Ok(()) => State::Counting,
            Err(Stopped::NoRoom) => State::PmuFull,
            Err(Stopped::TooSlow) => State::NotCounting,
            Err(Stopped::Unreadable) => State::NoPmu,
        };
        // Pinned events rank by age, so one that has to wait keeps its place in the queue.
        if matches!(self.state, State::Counting | State::PmuFull) {
            self.event = Some(event);
        }
    }

    fn stop(&mut self, state: State) {
        let published = self.event.as_ref().map(Event::stop);
        if self.state == State::Counting && published == Some(false) {
            self.discard_leap();
        }
        self.state = state;
    }

    /// Perf's own count has the leap in it too, so only a new event will do.
    fn discard_leap(&mut self) {
        self.leaps = self.leaps.saturating_add(1);
        self.event = None;
        self.state = State::Restarting;
    }

    /// A virtual PMU that never worked is left alone, since each try interrupts the CPU.
    fn is_worth_a_try(&self) -> bool {
        match self.state() {
            State::PmuFull | State::Restarting | State::Failed(_) | State::Suspended => true,
            State::NotCounting => CPUS.on(self.cpu).latest() != 0,
            State::Offline | State::Counting | State::NoPmu => false,
        }
    }
}

fn new_event(cpu: CpuId, guests: &mut GuestCycles) -> Result<Event> {
    match Event::new(cpu, *guests != GuestCycles::Included) {
        Err(error) if error == eopnotsupp() && *guests == GuestCycles::Included => {
            Event::new(cpu, true).inspect(|_| *guests = GuestCycles::Mediated)
        }
        result => result,
    }
}

struct All {
    counters: KVec<Counter>,
    guests: GuestCycles,
    suspended: bool,
}

static ALL: Mutex<All> = Mutex::new(
    c"pmuclock_counters",
    All {
        counters: KVec::new(),
        guests: GuestCycles::Included,
        suspended: false,
    },
);

/// Applies `f` to each counter. The caller holds the hotplug lock, which perf may take.
fn update(mut f: impl FnMut(&mut Counter, &mut GuestCycles, bool)) {
    let all = &mut *ALL.lock();
    for counter in all.counters.iter_mut() {
        f(counter, &mut all.guests, all.suspended);
    }
}

/// Shows `f` every possible CPU's counter.
pub(crate) fn inspect<R>(f: impl FnOnce(&[Counter], GuestCycles) -> R) -> R {
    let all = ALL.lock();
    f(&all.counters, all.guests)
}

pub(crate) fn health() -> Health {
    inspect(|counters, _| health_of(counters))
}

fn health_of(counters: &[Counter]) -> Health {
    let counting = counters.iter().any(|c| c.state() == State::Counting);
    let mut faults = counters
        .iter()
        .filter_map(|c| Some((c.cpu, c.state().fault()?)));
    let (state, fault) = match faults.next() {
        None => ("counting", None),
        Some((cpu, fault)) if counting => {
            let cpus = Some((cpu.number(), faults.count() as u32 + 1));
            ("partial", Some(Fault { cpus, ..fault }))
        }
        Some((_, fault)) => ("unavailable", Some(fault)),
    };
    Health { state, fault }
}

/// Frees the table, after the registrations that use it.
struct Table;

impl Drop for Table {
    fn drop(&mut self) {
        ALL.lock().counters = KVec::new();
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
    pub(crate) fn start(exclude_guest: bool) -> Result<Self> {
        let table = Table;
        {
            let mut all = ALL.lock();
            if exclude_guest {
                all.guests = GuestCycles::Excluded;
            }
            for cpu in CpuId::all() {
                let counter = Counter {
                    cpu,
                    leaps: 0,
                    state: State::Offline,
                    event: None,
                };
                all.counters.push(counter, GFP_KERNEL)?;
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
            update(|counter, guests, suspended| {
                if counter.state() == State::Restarting {
                    counter.discard_leap();
                }
                if counter.is_worth_a_try() && !suspended {
                    counter.start(guests);
                }
            })
        });
    }
}

impl Hotplug for Counters {
    fn online(cpu: CpuId) {
        update(
            |counter, guests, suspended| match (counter.cpu == cpu, suspended) {
                (true, true) => counter.state = State::Suspended,
                (true, false) => counter.start(guests),
                (false, _) => {}
            },
        );
    }

    /// Perf detaches an offline CPU's events for good, so the next one carries the count on.
    fn offline(cpu: CpuId) {
        update(|counter, _, _| {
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
        ALL.lock().suspended = suspending;
        if !suspending {
            return Self::poll();
        }
        hotplug::hold(|| {
            update(|counter, _, _| {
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
            let guests = &mut ALL.lock().guests;
            let was_included = *guests == GuestCycles::Included;
            if was_included {
                *guests = GuestCycles::Mediated;
            }
            was_included
        };
        hotplug::hold(|| {
            update(|counter, guests, suspended| {
                if was_included && counter.event.is_some() {
                    counter.stop(State::Suspended);
                    counter.event = None;
                    if !suspended {
                        counter.start(guests);
                    }
                }
            })
        });
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(pmuclock_counters)]
mod tests {
    use super::*;

    fn counter(state: State) -> Counter {
        let cpu = crate::sys::cpu::PreemptOff::with(|here| here.cpu());
        Counter {
            cpu,
            leaps: 0,
            state,
            event: None,
        }
    }

    #[test]
    fn only_what_may_mend_is_tried_again() {
        for state in [
            State::PmuFull,
            State::Restarting,
            State::Failed(ENOMEM),
            State::Suspended,
        ] {
            assert!(counter(state).is_worth_a_try());
        }
        for state in [State::Offline, State::Counting, State::NoPmu] {
            assert!(!counter(state).is_worth_a_try());
        }
    }

    #[test]
    fn a_leap_is_counted_and_leads_to_a_restart() {
        let mut counter = counter(State::Counting);
        counter.discard_leap();
        assert!(counter.leaps == 1 && counter.state() == State::Restarting);
        counter.stop(State::Offline);
        assert!(counter.leaps == 1 && counter.state() == State::Offline);
    }

    #[test]
    fn the_clock_is_as_well_as_its_online_cpus() {
        let of = |states: [State; 3]| health_of(&states.map(counter));
        let well = of([State::Counting, State::Offline, State::Counting]);
        assert!(well.state == "counting" && well.fault.is_none());
        let some = of([State::Counting, State::PmuFull, State::NoPmu]);
        assert!(some.state == "partial");
        assert!(some
            .fault
            .and_then(|fault| fault.cpus)
            .is_some_and(|cpus| cpus.1 == 2));
        let none = of([State::Offline, State::NoPmu, State::NoPmu]);
        assert!(none.state == "unavailable" && none.fault == State::NoPmu.fault());
    }
}
