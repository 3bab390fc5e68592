// SPDX-License-Identifier: GPL-2.0

//! Counting each clock's users. Any context will do.

use super::Clock;
use crate::sys::keeper;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

#[derive(Clone, Copy)]
pub(crate) enum User {
    /// A write to `trace_clock` that is under way.
    Selection,
    TraceBuffer,
    PerfEvent,
    OpenDevice,
    /// An open of the user page that may be mapped.
    Mapping,
}

const KINDS: usize = User::Mapping as usize + 1;

/// Each clock's users by kind.
static USERS: [[AtomicU32; KINDS]; Clock::COUNT] =
    [const { [const { AtomicU32::new(0) }; KINDS] }; Clock::COUNT];

/// Each clock's users in all, in one word so that a handover from one kind to another shows no gap.
static TOTALS: [AtomicU32; Clock::COUNT] = [const { AtomicU32::new(0) }; Clock::COUNT];

/// Counts a user. The keeper hears of the first.
pub(crate) fn add(clock: Clock, user: User) {
    USERS[clock as usize][user as usize].fetch_add(1, SeqCst);
    if TOTALS[clock as usize].fetch_add(1, SeqCst) == 0 {
        keeper::kick();
    }
}

/// Undoes [`add`]. The keeper hears of the last.
pub(crate) fn remove(clock: Clock, user: User) {
    USERS[clock as usize][user as usize].fetch_sub(1, SeqCst);
    if TOTALS[clock as usize].fetch_sub(1, SeqCst) == 1 {
        keeper::kick();
    }
}

pub(crate) fn count(clock: Clock, user: User) -> u32 {
    USERS[clock as usize][user as usize].load(SeqCst)
}

pub(crate) fn any(clock: Clock) -> bool {
    TOTALS[clock as usize].load(SeqCst) != 0
}
