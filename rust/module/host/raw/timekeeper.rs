// SPDX-License-Identifier: GPL-2.0

//! Hearing from the timekeeper how `CLOCK_MONOTONIC_RAW` follows from the CPU's counter.

use crate::pmuclock_core::line::Line;
use crate::sys::bindings;
use crate::sys::notifier::{Link, Notifier, Registration};
use core::marker::PhantomData;
use kernel::prelude::*;

pub(crate) trait Timekeeper {
    /// The line, or `None` on another clocksource. It comes at registration and at every tick, from
    /// inside the timekeeper's write section: calls never overlap, and may not read the time.
    fn updated(line: Option<Line>);
}

struct Chain<T>(PhantomData<T>);

// SAFETY: These are a pair, and both take the lock under which the chain is called.
unsafe impl<T: Timekeeper> Notifier for Chain<T> {
    const REGISTER: Link = bindings::pvclock_gtod_register_notifier;
    const UNREGISTER: Link = bindings::pvclock_gtod_unregister_notifier;

    unsafe fn notify(_: c_ulong, data: *mut c_void) {
        let timekeeper = data.cast::<bindings::timekeeper>();
        // SAFETY: The chain passes the timekeeper under its lock, which keeps its clocksource.
        let (raw, is_counter) = unsafe {
            let raw = (*timekeeper).tkr_raw;
            (raw, bindings::pmuclock_is_cpu_counter(raw.clock))
        };
        let base = raw.base as u64;
        let line = Line::from_timekeeper(raw.cycle_last, raw.mult, raw.shift, raw.xtime_nsec, base);
        T::updated(line.filter(|_| is_counter));
    }
}

pub(crate) fn register<T: Timekeeper>() -> Result<Registration> {
    Registration::new::<Chain<T>>()
}
