// SPDX-License-Identifier: GPL-2.0

//! Notices when something else changes the tracing under a recording.

use super::{instance::Instance, shared};
use anyhow::{bail, Result};
use pmuclock_formats::tracedat::{chosen, Note};
use std::time::{Duration, Instant};

pub const PERIOD: Duration = Duration::from_millis(250);
/// No two CPUs' readings of one clock differ by as much as this.
const SKEW_NS: u64 = 50_000_000;
/// The files of the buffer itself that decide what it records.
const OWN: [&str; 3] = ["tracing_on", "tracing_cpumask", "options/stacktrace"];

pub struct Watch<'a> {
    events: &'a Instance,
    traces_functions: bool,
    state: Vec<(&'static str, String)>,
    /// When all was last seen to be well.
    pub checked: Instant,
}

impl<'a> Watch<'a> {
    /// Call it just before `events` is switched on.
    pub fn new(events: &'a Instance, traces_functions: bool) -> Self {
        let mut watch = Self {
            events,
            traces_functions,
            state: Vec::new(),
            checked: Instant::now(),
        };
        watch.state = watch.read();
        watch.state[0].1 = "1".into();
        watch
    }

    fn read(&self) -> Vec<(&'static str, String)> {
        let own = OWN.map(|file| (file, self.events.read(file).unwrap_or_default()));
        let shared = self.traces_functions.then(shared::state);
        own.into_iter().chain(shared.unwrap_or_default()).collect()
    }

    /// Fails if a setting has changed. If that is the clock, it also writes to `note` where the
    /// new clock's stamps lie, so that a reader can leave them out.
    pub fn check(&mut self, note: &mut Note) -> Result<()> {
        let looked = Instant::now();
        let menu = self.events.read("trace_clock").unwrap_or_default();
        if let Some(chosen) = chosen(&menu).filter(|&chosen| chosen != note.clock) {
            let _ = self.events.write("tracing_on", "0");
            let now = self.events.stats("now ts").next();
            let now = now.and_then(|now| nanoseconds(&now));
            let reach = self.checked.elapsed().as_nanos() as u64 + SKEW_NS;
            note.switched_to = Some(chosen.into());
            note.switched_stamps = now.map(|now| now.saturating_sub(reach)..now + SKEW_NS);
            bail!(
                "something switched the clock from {} to {chosen}",
                note.clock
            );
        }
        self.checked = looked;
        let mut changes = self.state.iter().zip(self.read());
        if let Some((_, (file, _))) = changes.find(|(old, new)| *old != new) {
            bail!("something changed {file}, which may have spoilt its last calls");
        }
        Ok(())
    }
}

/// Parses a stamp from `stats`. ftrace prints a decimal point only if the clock counts nanoseconds.
fn nanoseconds(stamp: &str) -> Option<u64> {
    let (seconds, micros) = stamp.split_once('.')?;
    Some(seconds.parse::<u64>().ok()? * 1_000_000_000 + micros.parse::<u64>().ok()? * 1000)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_time_has_nanoseconds() {
        assert_eq!(super::nanoseconds("35.000120"), Some(35_000_120_000));
        assert_eq!(super::nanoseconds("35000120"), None);
    }
}
