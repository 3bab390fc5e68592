// SPDX-License-Identifier: GPL-2.0

//! What the recorder measured of the tracer's cost, as the note keeps it.

use std::fmt;

/// No figure of a sound recording comes near this.
const LIMIT: f64 = 1e12;

/// The first `N` words of an entry in the note.
fn parse_figures<const N: usize>(text: &str) -> Option<[f64; N]> {
    let figure = |word: &str| word.parse().ok().filter(|n| (0.0..LIMIT).contains(n));
    let figures: Option<Vec<f64>> = text.split(' ').take(N).map(figure).collect();
    figures?.try_into().ok()
}

/// What tracing one call costs on one CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measurement {
    /// Between the call's own two stamps.
    pub inside: f64,
    /// Before and after them, where its caller is running.
    pub outside: f64,
    /// How far the true mean of their sum may be from it.
    pub error: f64,
    /// The standard deviation of their sum from call to call.
    pub spread: f64,
}

impl Measurement {
    pub fn per_call(&self) -> f64 {
        self.inside + self.outside
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [inside, outside, error, spread] = parse_figures(text)?;
        Some(Self {
            inside,
            outside,
            error,
            spread,
        })
    }

    /// The mean of several, with an error that reaches each of them.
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

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.2} {:.2} ", self.inside, self.outside)?;
        write!(f, "{:.2} {:.2}", self.error, self.spread)
    }
}

/// What the scheduler's two events cost.
///
/// In units of the cost of a traced call, by which CPUs of another kind are judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheduler {
    pub switch: f64,
    pub waking: f64,
    pub switch_error: f64,
    pub waking_error: f64,
}

/// For a file that has no measurement. The error reaches from a bare event to a recorder's.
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

impl Scheduler {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [switch, waking, switch_error, waking_error] = parse_figures(text)?;
        Some(Self {
            switch,
            waking,
            switch_error,
            waking_error,
        })
    }
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.4} {:.4} ", self.switch, self.waking)?;
        write!(f, "{:.4} {:.4}", self.switch_error, self.waking_error)
    }
}
