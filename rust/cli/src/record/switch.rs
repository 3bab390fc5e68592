// SPDX-License-Identifier: GPL-2.0

//! Notices when something else selects another clock for a recording's instance.

use super::instance::{self, Instance};
use std::{
    ops::Range,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

const PERIOD: Duration = Duration::from_millis(250);
/// More than two CPUs' readings of a clock differ by.
const SKEW_NS: u64 = 50_000_000;

pub struct Switch {
    pub clock: String,
    /// Where its stamps lie, if it counts nanoseconds.
    pub stamps: Option<Range<u64>>,
}

/// Stops the tracing once `events` has left `clock`. It must have no event from before `began`.
pub fn watch(events: &Instance, clock: &str, began: Instant, stop: Receiver<()>) -> Option<Switch> {
    let mut unswitched = began;
    loop {
        let last = stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout);
        let looked = Instant::now();
        let menu = events.read("trace_clock").ok()?;
        let chosen = instance::chosen(&menu)?;
        if chosen != clock {
            let _ = events.write("tracing_on", "0");
            let now = instance::stats(events.path(), "now ts")
                .next()
                .and_then(|now| nanoseconds(&now));
            let reach = unswitched.elapsed().as_nanos() as u64 + SKEW_NS;
            eprintln!(
                "pmuclock: warning: something switched the clock from {clock} to {chosen}, \
                 so the recording ends there"
            );
            return Some(Switch {
                clock: chosen.into(),
                stamps: now.map(|now| now.saturating_sub(reach)..now + SKEW_NS),
            });
        }
        if last {
            return None;
        }
        unswitched = looked;
    }
}

/// Only a clock of nanoseconds is printed with a decimal point.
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
