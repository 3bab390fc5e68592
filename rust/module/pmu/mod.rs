// SPDX-License-Identifier: GPL-2.0

//! The cycle clocks: a hardware counter on each CPU, and the order of stamps between CPUs.

pub(crate) mod counters;
pub(crate) mod order;
mod raw;
mod read;

pub(crate) use raw::{any_counting, init, user_is_allowed, Local, USER_SLOTS};
pub(crate) use read::{Ordered, Raw};
