// SPDX-License-Identifier: GPL-2.0

//! `/proc/pmuclock/calibrate`, which calls empty functions so that a recorder can measure what
//! tracing a call costs.

use super::{bindings, procfs::Trigger};
use kernel::prelude::*;

pub(crate) struct Calibration;

impl Trigger for Calibration {
    fn pull() -> Result {
        // SAFETY: It has no preconditions.
        unsafe { bindings::pmuclock_calibration() };
        Ok(())
    }
}
