// SPDX-License-Identifier: GPL-2.0

//! The clocks as perf's `clockid`.

use crate::clock::users::{self, User};
use crate::clock::Clock;
use crate::sys::perf::Perf;
use crate::sys::source::Entry;

pub(super) struct Hooks;

impl Perf for Hooks {
    const CLOCKS: &'static [&'static Entry] = &Clock::ENTRIES;

    fn opened(minor: usize) -> bool {
        let clock = Clock::from_index(minor).filter(|clock| clock.is_offered());
        clock
            .inspect(|&clock| users::add(clock, User::PerfEvent))
            .is_some()
    }

    fn closed(minor: usize) {
        if let Some(clock) = Clock::from_index(minor) {
            users::remove(clock, User::PerfEvent);
        }
    }
}
