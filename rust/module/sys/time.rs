// SPDX-License-Identifier: GPL-2.0

//! The kernel's clocks, in the forms that are safe in any context and hidden from the tracer.

use super::bindings;

pub(crate) use super::arch::{ordered_ticks, tick_khz, ticks};

/// `CLOCK_MONOTONIC`
pub(crate) fn mono() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::ktime_get_mono_fast_ns() }
}

/// `CLOCK_MONOTONIC_RAW`
#[inline(always)]
pub(crate) fn mono_raw() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::ktime_get_raw_fast_ns() }
}

/// The kernel's count of timer ticks.
#[inline(always)]
pub(crate) fn jiffies() -> usize {
    // SAFETY: It is an aligned word, which the kernel too reads as volatile.
    unsafe { (&raw const bindings::jiffies).read_volatile() }
}
