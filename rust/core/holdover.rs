// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeping a guest's clock advancing, and never decreasing, while it cannot be the host's time.
//!
//! Without the host's time, it runs on the guest's own clock from where it was. If the host's time
//! then comes back behind it, it runs at half speed until the two meet.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What every CPU of a guest shares.
#[derive(Default)]
pub struct Holdover {
    /// A time that is at least as late as every stamp taken so far.
    floor: AtomicU64,
    /// The clock minus the guest's own.
    lead: AtomicU64,
    /// The host's time at which it catches up with the clock.
    meeting: AtomicU64,
}

impl Holdover {
    /// For a clock that has given no stamp.
    pub const fn new() -> Self {
        Self {
            floor: AtomicU64::new(0),
            lead: AtomicU64::new(0),
            meeting: AtomicU64::new(0),
        }
    }

    /// Forgets every stamp, for another epoch. Nothing may be reading the clock.
    pub fn reset(&self) {
        self.floor.store(0, Relaxed);
        self.meeting.store(0, Relaxed);
    }

    /// The stamp that the next must reach. Load it before reading either clock.
    #[inline(always)]
    pub fn floor(&self) -> u64 {
        self.floor.load(Relaxed)
    }

    /// Takes note of a stamp that was taken without [`Self::stamp`].
    #[inline(always)]
    pub fn raise_floor(&self, stamp: u64) {
        self.floor.fetch_max(stamp, Relaxed);
    }

    /// Whether the clock is the host's time again, once that is `host`.
    pub fn has_met(&self, host: u64) -> bool {
        host >= self.meeting.load(Relaxed)
    }

    /// The stamp for a moment at which the host's time is `host`, if known, and the guest's is `own`.
    #[inline(always)]
    pub fn stamp(&self, floor: u64, host: Option<u64>, own: u64) -> u64 {
        let wanted = match host {
            Some(host) => {
                let halfway = |meeting: u64| host.wrapping_add(meeting.saturating_sub(host) / 2);
                if halfway(self.meeting.load(Relaxed)) < floor {
                    let meeting = floor.saturating_add(floor.saturating_sub(host));
                    self.meeting.fetch_max(meeting, Relaxed);
                }
                halfway(self.meeting.load(Relaxed))
            }
            // A guest's clock that was set back must not wrap this one round.
            None => (own.wrapping_add(self.lead.load(Relaxed)) as i64).max(0) as u64,
        };
        let stamp = wanted.max(floor);
        if host.is_some() || stamp != wanted {
            self.lead.store(stamp.wrapping_sub(own), Relaxed);
        }
        self.raise_floor(stamp);
        stamp
    }
}
