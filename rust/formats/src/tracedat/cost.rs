// SPDX-License-Identifier: GPL-2.0

//! What the recorder measured of the tracer's cost, as the note keeps it.

use std::fmt;

/// A figure this large comes only from a damaged file.
const LIMIT: f64 = 1e12;

/// Has the note keep a struct as its fields in a row.
macro_rules! figures {
    ($name:ident: $($field:ident),+) => {
        impl $name {
            pub(crate) fn parse(text: &str) -> Option<Self> {
                let mut words = text.split(' ');
                let mut next = || words.next()?.parse().ok().filter(|n| (0.0..LIMIT).contains(n));
                Some(Self { $($field: next()?),+ })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(&[$(format!("{:.4}", self.$field)),+].join(" "))
            }
        }
    };
}

figures!(Measurement: inside, outside, error, spread);
figures!(Scheduler: switch, waking, switch_error, waking_error);

/// What tracing one call costs on one CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measurement {
    /// The part that lies between the call's own two stamps.
    pub inside: f64,
    /// The part that lies before and after them, and so falls to the caller.
    pub outside: f64,
    /// How far the sum of the two parts may be from the true mean cost.
    pub error: f64,
    /// The standard deviation of that sum from call to call.
    pub spread: f64,
}

impl Measurement {
    pub fn per_call(&self) -> f64 {
        self.inside + self.outside
    }

    /// The mean of several measurements, with an error that is wide enough to cover each of them.
    pub fn pool<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let count = all.clone().count() as f64;
        let mean = |of: fn(&Self) -> f64| all.clone().map(of).sum::<f64>() / count;
        let (inside, outside) = (mean(|m| m.inside), mean(|m| m.outside));
        let distance = |m: &Self| (m.inside - inside).abs() + (m.outside - outside).abs();
        Some(Self {
            inside,
            outside,
            error: mean(|m| m.error) + all.clone().map(distance).reduce(f64::max)?,
            spread: mean(|m| m.spread),
        })
    }
}

/// What `sched_switch` and `sched_waking` cost. The unit is the cost of one traced call, so that a
/// measurement on one CPU also serves CPUs of another speed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheduler {
    pub switch: f64,
    pub waking: f64,
    pub switch_error: f64,
    pub waking_error: f64,
}

/// The guess for a file that has no measurement. Its error is wide enough for an event with no
/// other probe attached, and for one with all that a recorder attaches.
impl Default for Scheduler {
    fn default() -> Self {
        Self {
            switch: 1.0,
            waking: 0.75,
            switch_error: 0.5,
            waking_error: 0.5,
        }
    }
}
