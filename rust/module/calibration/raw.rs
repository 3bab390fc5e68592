// SPDX-License-Identifier: GPL-2.0

//! The call into `empty.c`.

#![allow(unsafe_code)]

/// Makes one round of calls.
pub(crate) fn run() -> kernel::error::Result {
    // SAFETY: It has no preconditions.
    unsafe { crate::sys::bindings::pmuclock_calibration() };
    Ok(())
}
