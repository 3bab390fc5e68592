// SPDX-License-Identifier: GPL-2.0

//! The states of one counter on one CPU.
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
//!
//! An online CPU's counter is `Idle` while nothing wants it, which is never so for cycles.

use super::raw::event::{self, Event, Stopped};
use super::raw::{Kind, Which};
use crate::health::{eopnotsupp, Fault, Health};
use crate::pmuclock_core::counts;
use crate::sys::cpu::CpuId;
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Offline,
    Idle,
    Counting,
    Suspended,
    PmuFull,
    Restarting,
    NotCounting,
    NoPmu,
    NoEvent,
    Failed(Error),
}

impl State {
    /// The word that the status gives.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Idle => "idle",
            Self::Counting => "counting",
            Self::Suspended => "suspended",
            Self::PmuFull => "pmu-full",
            Self::Restarting => "restarting",
            Self::NotCounting => "not-counting",
            Self::NoPmu => "no-pmu",
            Self::NoEvent => "no-event",
            Self::Failed(_) => "failed",
        }
    }

    fn fault(self) -> Option<Fault> {
        Some(match self {
            Self::Offline | Self::Idle | Self::Counting => return None,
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
            Self::NoEvent => Fault::new("the PMU cannot count its event", "use pmu_cycles"),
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

/// What all the counters go by.
pub(super) struct Settings {
    /// The event that each of [`Which::all`] is to count, while something wants it.
    pub(super) wanted: [Option<counts::Event>; Which::COUNT],
    pub(super) guests: GuestCycles,
    pub(super) suspended: bool,
}

/// One counter of one CPU.
pub(crate) struct Counter {
    pub(crate) cpu: CpuId,
    pub(crate) leaps: u32,
    pub(super) which: Which,
    state: State,
    pub(super) event: Option<Event>,
}

impl Counter {
    pub(super) fn new(cpu: CpuId, which: Which) -> Self {
        Self {
            cpu,
            leaps: 0,
            which,
            state: State::Offline,
            event: None,
        }
    }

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

    /// Starts it if it is wanted. Its CPU is online.
    pub(super) fn start(&mut self, settings: &mut Settings) {
        let Some(wanted) = settings.wanted[self.which.position()] else {
            self.state = self.idle_state(&mut settings.guests);
            return;
        };
        if settings.suspended {
            self.state = State::Suspended;
            return;
        }
        let kept = self.event.take();
        let event = match kept.map_or_else(|| self.new_event(&wanted, &mut settings.guests), Ok) {
            Ok(event) => event,
            Err(state) => {
                self.state = state;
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

    pub(super) fn stop(&mut self, state: State) {
        let published = self.event.as_ref().map(Event::stop);
        if self.state == State::Counting && published == Some(false) {
            self.discard_leap();
        }
        self.state = state;
    }

    /// Perf's own count has the leap in it too, so only a new event will do.
    pub(super) fn discard_leap(&mut self) {
        self.leaps = self.leaps.saturating_add(1);
        self.event = None;
        self.state = State::Restarting;
    }

    /// A virtual PMU that never worked is left alone, since each try interrupts the CPU.
    pub(super) fn is_worth_a_try(&self) -> bool {
        match self.state() {
            State::PmuFull | State::Restarting | State::Failed(_) | State::Suspended => true,
            State::NotCounting => self.which.has_counted(self.cpu),
            State::Offline | State::Idle | State::Counting | State::NoPmu | State::NoEvent => false,
        }
    }

    /// Making an event takes no counter, and shows whether a clock could be offered.
    fn idle_state(&self, guests: &mut GuestCycles) -> State {
        let Which::Clock(kind) = self.which else {
            return State::Idle;
        };
        match self.new_event(&event::of_clock(kind), guests) {
            Err(State::NoEvent) => State::NoEvent,
            _ => State::Idle,
        }
    }

    fn new_event(&self, wanted: &counts::Event, guests: &mut GuestCycles) -> Result<Event, State> {
        let make = |exclude_guest| Event::new(self.cpu, self.which, wanted, exclude_guest);
        let is_cycles = self.which == Which::Clock(Kind::Cycles);
        let event = match make(*guests != GuestCycles::Included) {
            // The cycles come first, and the other counters follow what they have found.
            Err(error)
                if error == eopnotsupp() && *guests == GuestCycles::Included && is_cycles =>
            {
                make(true).inspect(|_| *guests = GuestCycles::Mediated)
            }
            result => result,
        };
        event.map_err(
            |error| match [ENOENT, ENODEV, eopnotsupp()].contains(&error) {
                true if is_cycles => State::NoPmu,
                true => State::NoEvent,
                false => State::Failed(error),
            },
        )
    }
}

pub(super) fn health_of(counters: &[Counter]) -> Health {
    let any_is = |state| counters.iter().any(|c| c.state() == state);
    let (counting, idle) = (any_is(State::Counting), any_is(State::Idle));
    let mut faults = counters
        .iter()
        .filter_map(|c| Some((c.cpu, c.state().fault()?)));
    let (state, fault) = match faults.next() {
        None if idle => ("idle", None),
        None => ("counting", None),
        Some((cpu, fault)) if counting || idle => {
            let cpus = Some((cpu.number(), faults.count() as u32 + 1));
            ("partial", Some(Fault { cpus, ..fault }))
        }
        Some((_, fault)) => ("unavailable", Some(fault)),
    };
    Health { state, fault }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(pmuclock_counters)]
mod tests {
    use super::*;

    fn counter(state: State) -> Counter {
        let cpu = crate::sys::cpu::PreemptOff::with(|here| here.cpu());
        Counter {
            state,
            ..Counter::new(cpu, Which::Clock(Kind::Cycles))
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
        for state in [State::Offline, State::Idle, State::Counting, State::NoPmu] {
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
        assert!(of([State::Idle, State::Offline, State::Idle]).state == "idle");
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
