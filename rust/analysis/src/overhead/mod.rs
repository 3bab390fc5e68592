// SPDX-License-Identifier: GPL-2.0

//! What the tracer costs, and how well that is known. Documentation/overhead.md has the method.

mod calibration;
mod estimate;
mod scheduler;
mod small;
mod switches;

pub use calibration::{Calibration, FUNCTIONS};
pub use scheduler::Handovers;
pub use small::{Census, Sizes, GIVEN_UP};
pub use switches::called_in_switches;

use anyhow::{ensure, Result};
use pmuclock_formats::tracedat::TraceDat;
use pmuclock_formats::tracedat::{Measurement, Scheduler};
use std::collections::BTreeMap;

/// The tracer runs slightly different code in interrupts and in other tasks, which the calibration
/// does not see. This share of its cost is added to the error for that.
const LEAST_ERROR: f64 = 0.005;
/// Where the tracer looks each call up in a long filter, a function's place there changes the cost
/// by up to this share.
const LOOKUP_ERROR: f64 = 0.03;

/// The scheduler's events are measured only on the clock. In a counted event they are taken to cost
/// as many traced calls as they do there, give or take this share.
const COUNTED_ERROR: f64 = 0.25;

/// The tracer's cost in one recording. The default is that it costs nothing.
#[derive(Clone, Debug, Default)]
pub struct Overhead {
    cpus: BTreeMap<u32, Measurement>,
    /// The mean of the CPUs that have events, with the greatest error and spread among them.
    pub typical: Measurement,
    /// The cost of the scheduler's events, if the recorder measured it.
    pub scheduler: Option<Scheduler>,
    /// How much more or less than the mean one function's calls may cost.
    pub uneven: f64,
    /// Whether the recorder measured it. Otherwise it is estimated from the calls.
    pub measured: bool,
}

impl Overhead {
    /// `event` is an index into [`TraceDat::counted`], or `None` for the clock.
    pub fn of(trace: &TraceDat, buffer: usize, event: Option<usize>) -> Result<Self> {
        let cpus = trace.buffers[buffer].cpus();
        let lists = trace.note.as_ref().map(|note| &note.lists);
        let noted = lists.and_then(|lists| match event {
            Some(index) => lists.counted_overhead.get(&index),
            None => Some(&lists.overhead),
        });
        let noted = noted.into_iter().flatten();
        let Some(others) = Measurement::pool(noted.clone().map(|entry| entry.1)) else {
            ensure!(
                event.is_none(),
                "it lacks the tracer's cost in the events that it counted: use --gross"
            );
            return Ok(Self::new(estimate::by_cpu(trace, buffer)?, false));
        };
        let on = |cpu| {
            let own = noted.clone().filter(|(key, _)| key.0 == cpu);
            let mut cost = Measurement::pool(own.map(|entry| entry.1)).unwrap_or(others);
            cost.error += LEAST_ERROR * cost.per_call();
            (cpu, cost)
        };
        let overhead = Self::new(cpus.map(on).collect(), true);
        let share = event.map_or(0.0, |_| COUNTED_ERROR);
        let widen = |cost: Scheduler| Scheduler {
            switch_error: cost.switch_error + share * cost.switch,
            waking_error: cost.waking_error + share * cost.waking,
            ..cost
        };
        let looks_up = lists.is_some_and(|lists| lists.looks_up);
        Ok(Self {
            scheduler: lists.and_then(|lists| lists.scheduler).map(widen),
            uneven: f64::from(u8::from(looks_up)) * LOOKUP_ERROR * overhead.typical.per_call(),
            ..overhead
        })
    }

    fn new(cpus: BTreeMap<u32, Measurement>, measured: bool) -> Self {
        let most = |of: fn(&Measurement) -> f64| cpus.values().map(of).fold(0.0, f64::max);
        let typical = Measurement {
            error: most(|m| m.error),
            spread: most(|m| m.spread),
            ..Measurement::pool(cpus.values()).unwrap_or_default()
        };
        Self {
            cpus,
            typical,
            measured,
            ..Self::default()
        }
    }

    pub fn on(&self, cpu: u32) -> Measurement {
        self.cpus.get(&cpu).copied().unwrap_or_default()
    }

    /// The error of a figure from which the cost of `records` entries and exits was taken, and other
    /// costs whose error is `unsure`. The cost of each call may be off by `each` besides.
    pub fn error(&self, records: u64, unsure: u64, each: f64) -> Error {
        let calls = records as f64 / 2.0;
        let by_chance = 3.0 * self.typical.spread * calls.sqrt();
        // Calls and other events are measured apart, so their errors are independent.
        let with = |per_call: f64| (calls * per_call).hypot(unsure as f64) + by_chance;
        let assumed = match self.measured {
            true => LEAST_ERROR * self.typical.per_call(),
            false => 0.0,
        };
        Error {
            all: with(self.typical.error + each),
            by_chance: with(self.typical.error - assumed),
            recurring: calls * (assumed + each),
        }
    }
}

/// How far a figure may be from the truth.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Error {
    pub all: f64,
    /// The part that may come out otherwise in another recording of the same work.
    pub by_chance: f64,
    /// The part that is the same in every such recording, until the machine is rebooted.
    pub recurring: f64,
}

impl Error {
    /// Adds to the part that recurs.
    pub fn plus(self, cycles: f64) -> Self {
        Self {
            all: self.all + cycles,
            recurring: self.recurring + cycles,
            ..self
        }
    }

    pub fn cycles(&self) -> u64 {
        self.all.ceil() as u64
    }
}
