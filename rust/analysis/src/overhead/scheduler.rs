// SPDX-License-Identifier: GPL-2.0

//! What the scheduler's two events cost, with all the probes that a recording attaches to them.
//!
//! This matters where the compiler has inlined the functions that call the probes, as it does on
//! arm64. Elsewhere those are traced, and so their cycles are known.

use pmuclock_formats::tracedat::{Measurement, Scheduler};

/// The probes run different code for other tasks, so this share of their cost is added to the error.
const LEAST_ERROR: f64 = 0.05;

/// What it took to hand a CPU from one thread to another, in each of several batches.
pub struct Handovers {
    /// By a switch alone.
    pub yielding: Vec<f64>,
    /// By a wake-up and a switch.
    pub waking: Vec<f64>,
}

impl Handovers {
    /// What the events add to `untraced`. `call` is the tracer's cost on the CPU of the handovers.
    pub fn beyond(&self, untraced: &Self, call: &Measurement) -> Option<Scheduler> {
        let added = |untraced: &[f64], traced: &[f64]| {
            let (before, after) = (middle(untraced)?, middle(traced)?);
            Some((after.0 - before.0, after.1 + before.1))
        };
        let switch = added(&untraced.yielding, &self.yielding)?;
        let both = added(&untraced.waking, &self.waking)?;
        let unit = Some(call.per_call()).filter(|&unit| unit > 0.0 && switch.0 > 0.0)?;
        let waking = (both.0 - switch.0).max(0.0);
        Some(Scheduler {
            switch: switch.0 / unit,
            waking: waking / unit,
            switch_error: (switch.1 + LEAST_ERROR * switch.0) / unit,
            waking_error: (switch.1.hypot(both.1) + LEAST_ERROR * waking) / unit,
        })
    }
}

/// The mean of the middle half of the batches, and half its range. The other batches are left out
/// because interrupts spoil some.
fn middle(batches: &[f64]) -> Option<(f64, f64)> {
    let mut sorted = batches.to_vec();
    sorted.sort_by(f64::total_cmp);
    let half = &sorted[sorted.len() / 4..sorted.len() - sorted.len() / 4];
    let mean = half.iter().sum::<f64>() / half.len() as f64;
    Some((mean, (half.last()? - half.first()?) / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spoilt_batch_does_not_count() {
        let handovers = |yielding: f64, waking: f64| Handovers {
            yielding: vec![yielding, 1e6, yielding, yielding, yielding],
            waking: vec![0.0, waking, waking, waking, waking],
        };
        let call = Measurement {
            inside: 400.0,
            outside: 600.0,
            ..Measurement::default()
        };
        let (untraced, traced) = (handovers(900.0, 3000.0), handovers(2900.0, 5500.0));
        let expected = Scheduler {
            switch: 2.0,
            waking: 0.5,
            switch_error: 0.1,
            waking_error: 0.025,
        };
        assert_eq!(traced.beyond(&untraced, &call), Some(expected));
        assert_eq!(untraced.beyond(&traced, &call), None);
    }
}
