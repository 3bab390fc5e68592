// SPDX-License-Identifier: GPL-2.0

//! What calls take, as recorded and without the tracer.

use crate::overhead::Overhead;
use pmuclock_formats::tracedat::graph::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cycles {
    /// As recorded.
    pub gross: u64,
    /// Without the tracer's. It may be below zero, by about its error.
    pub net: i64,
    /// For how many entries and exits the tracer's cost was taken out: see [`Overhead::error`].
    pub records: u64,
    /// The error of the other costs that were taken out, such as those of context switches.
    pub unsure: u64,
}

impl Cycles {
    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.gross = self.gross.wrapping_add(other.gross);
        self.net = self.net.wrapping_add(other.net);
        self.records = self.records.wrapping_add(other.records);
        self.unsure = self.unsure.wrapping_add(other.unsure);
    }

    /// During a fold, calls may pay for the tracer's hook and leave no record. The truth then lies
    /// anywhere between nothing and all of `net`, so this gives half of it, give or take half.
    #[inline(always)]
    pub(super) fn halved(self) -> Self {
        let half = self.net.max(0) / 2;
        Self {
            net: self.net - half,
            unsure: self.unsure.wrapping_add(half as u64),
            ..self
        }
    }
}

/// What a call and its callees took.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// On a CPU, and outside interrupts.
    pub cycles: Cycles,
    /// The net cycles of the interrupts that it took.
    pub interrupts: i64,
    pub switches: u64,
    pub migrations: u64,
    pub wall_ns: u64,
}

impl Cost {
    /// Adds everything but the wall time, which each call measures for itself.
    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.cycles.add(other.cycles);
        self.interrupts = self.interrupts.wrapping_add(other.interrupts);
        self.switches += other.switches;
        self.migrations += other.migrations;
    }

    pub(super) fn less(&self, part: &Self) -> Self {
        Self {
            cycles: Cycles {
                gross: self.cycles.gross.saturating_sub(part.cycles.gross),
                net: self.cycles.net.wrapping_sub(part.cycles.net),
                records: self.cycles.records.saturating_sub(part.cycles.records),
                unsure: self.cycles.unsure.saturating_sub(part.cycles.unsure),
            },
            interrupts: self.interrupts.wrapping_sub(part.interrupts),
            switches: self.switches.saturating_sub(part.switches),
            migrations: self.migrations.saturating_sub(part.migrations),
            wall_ns: self.wall_ns.saturating_sub(part.wall_ns),
        }
    }
}

/// Takes the tracer's cost out of one CPU's stretches.
///
/// A call adds one stretch that ends at its exit, and one of its caller's that ends at its entry.
/// So the former is charged the tracer's cost inside a call, and the latter its cost outside.
#[derive(Default)]
pub(super) struct Deduction {
    /// The costs are in 256ths of a cycle.
    inside: u64,
    outside: u64,
    /// Each other event has a cost, and an error in whole cycles.
    switch: (u64, u64),
    waking: (u64, u64),
    other: (u64, u64),
    /// The fraction of a cycle that the previous stretch left over.
    carry: u64,
    /// Whether `switch` was measured. If so it includes the tracepoint's probes, which may also
    /// show up as traced calls.
    has_probes: bool,
    /// If the previous event was the return of such a probe, what it took without the tracer.
    probe: u64,
    /// Whether the cycles are a vCPU's waits, which are not the recording's doing in any call.
    is_wait: bool,
}

impl Deduction {
    pub fn new(overhead: &Overhead, cpu: u32, is_wait: bool) -> Self {
        let cost = overhead.on(cpu);
        let fixed = |cycles: f64| (cycles * 256.0).min(f64::from(u32::MAX)) as u64;
        let event = |calls: f64, error: f64| {
            let [cycles, error] = [calls, error].map(|calls| fixed(calls * cost.per_call()));
            (cycles, error.div_ceil(256))
        };
        let scheduler = overhead.scheduler.unwrap_or_default();
        Self {
            inside: fixed(cost.inside),
            outside: fixed(cost.outside),
            switch: event(scheduler.switch, scheduler.switch_error),
            waking: event(scheduler.waking, scheduler.waking_error),
            // It is not measured, but taken to cost as much as one of a call's two records.
            other: event(0.5, 0.25),
            has_probes: overhead.scheduler.is_some(),
            is_wait,
            ..Self::default()
        }
    }

    /// What remains of `cycles` that ran only because of the recording.
    #[inline(always)]
    pub fn of_recording(&self, cycles: Cycles) -> Cycles {
        match self.is_wait {
            true => cycles,
            false => Cycles {
                gross: cycles.gross,
                ..Cycles::default()
            },
        }
    }

    /// Says that a call of the recording's own has just returned, all of whose `gross` cycles were
    /// taken out. A switch that follows at once must not lose them again.
    pub fn after_probe(&mut self, gross: u64) {
        if self.has_probes {
            self.probe = gross.saturating_mul(256).saturating_sub(self.inside);
        }
    }

    /// Takes the tracer's cost out of a stretch of `gross` cycles that ends at an event of `kind`.
    /// `paused` says that the clock stood still in it.
    #[inline(always)]
    pub fn apply(&mut self, gross: u64, kind: Kind, paused: bool) -> Cycles {
        let probe = std::mem::take(&mut self.probe);
        let ((cost, unsure), records) = match kind {
            // A paused counter does not count the tracer either.
            _ if paused => ((0, 0), 0),
            Kind::Entry { .. } => ((self.outside, 0), 1),
            Kind::Exit { .. } => ((self.inside, 0), 1),
            Kind::Switch { .. } => ((self.switch.0.saturating_sub(probe), self.switch.1), 0),
            Kind::Waking { .. } => (self.waking, 0),
            Kind::Other => (self.other, 0),
        };
        let cost = cost + self.carry;
        self.carry = cost % 256;
        Cycles {
            gross,
            net: gross.wrapping_sub(cost / 256) as i64,
            records,
            unsure,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traced_probe_is_taken_out_once() {
        let mut deduction = Deduction::default();
        (deduction.inside, deduction.switch.0) = (700 * 256, 2500 * 256);
        deduction.has_probes = true;
        let switch = Kind::Switch {
            next: 1,
            died: false,
            preempted: false,
        };
        deduction.after_probe(700 + 600);
        assert_eq!(deduction.apply(1000, switch, false).net, 1000 - 1900);
        assert_eq!(deduction.apply(1000, switch, false).net, 1000 - 2500);
    }
}
