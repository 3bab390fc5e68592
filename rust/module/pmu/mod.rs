// SPDX-License-Identifier: GPL-2.0

//! The clocks that count: hardware counters on each CPU, and the order of stamps between CPUs.

pub(crate) mod counters;
pub(crate) mod order;
mod raw;
mod read;
mod state;

pub(crate) use raw::{forbid_user, init, user_is_allowed, Kind, Local, Which};
pub(crate) use read::{read, read_carefully, read_further, Ordered, Raw, CYCLES, INSTRUCTIONS};
pub(crate) use state::GuestCycles;
