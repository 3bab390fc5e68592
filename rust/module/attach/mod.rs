// SPDX-License-Identifier: GPL-2.0

//! Offering the clocks to ftrace, perf and `clock_gettime`.
//!
//! Linux has no call to register a trace clock or a perf clock, so [`Attachment`] does it with
//! kprobes. It is the seam at which such a call would replace them. It fails closed: a missed probe
//! may cost an `EINVAL`, a pinned module or the wrong name in `trace_clock`, but a function of ours
//! is only ever handed out together with a module reference.

mod devices;
mod ftrace;
mod menu;
mod perf;

pub(crate) use devices::Devices;

use crate::sys;
use kernel::prelude::*;

pub(crate) struct Attachment {
    ftrace: sys::ftrace::Probes,
    perf: sys::perf::Probes,
}

impl Attachment {
    pub(crate) fn new() -> Result<Self> {
        let ftrace = sys::ftrace::Probes::new::<ftrace::Hooks>()?;
        let perf = sys::perf::Probes::new::<perf::Hooks>()?;
        if !(ftrace.armed() && ftrace.see_a_free()? && perf.see_an_event()?) {
            pr_err!("not loading: kprobes do not fire (write 1 to /sys/kernel/debug/kprobes/enabled and, on Linux 7.2, to /proc/sys/kernel/ftrace_enabled)\n");
            return Err(ENODEV);
        }
        Ok(Self { ftrace, perf })
    }

    pub(crate) fn armed(&self) -> bool {
        self.ftrace.armed()
    }

    pub(crate) fn missed(&self) -> usize {
        self.ftrace.missed().saturating_add(self.perf.missed())
    }
}
