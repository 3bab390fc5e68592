// SPDX-License-Identifier: GPL-2.0

//! The kernel's random numbers.

pub(crate) fn u64() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { super::bindings::get_random_u64() }
}
