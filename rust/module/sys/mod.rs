// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over what the `kernel` crate lacks: beside `compat`, the only home of `unsafe`.
//!
//! Whatever registers with the kernel here is a value whose `Drop` undoes it, so a load that fails
//! halfway unwinds by itself.

#![allow(unsafe_code)]

mod arch;
mod bindings;
mod function_hook;
mod tracepoint;
mod window;

pub(crate) mod calibration;
pub(crate) mod cpu;
pub(crate) mod ftrace;
pub(crate) mod global;
pub(crate) mod guest_page;
pub(crate) mod hotplug;
pub(crate) mod ivshmem;
pub(crate) mod keeper;
pub(crate) mod kprobe;
pub(crate) mod kvm;
pub(crate) mod mapped_file;
pub(crate) mod mediated_pmu;
pub(crate) mod module;
pub(crate) mod notifier;
pub(crate) mod page_file;
pub(crate) mod perf;
pub(crate) mod pmu;
pub(crate) mod posix_clock;
pub(crate) mod procfs;
pub(crate) mod random;
pub(crate) mod rcu;
pub(crate) mod sched;
pub(crate) mod source;
pub(crate) mod suspend;
pub(crate) mod sync_event;
pub(crate) mod task;
pub(crate) mod time;
pub(crate) mod timekeeper;
pub(crate) mod trace_instance;
pub(crate) mod user_hooks;
pub(crate) mod user_page;

/// Finishes the per-CPU variables. A load does this before anything else.
pub(crate) fn init() {
    pmu::init();
    guest_page::init();
}
