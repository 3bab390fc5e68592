// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over what the `kernel` crate lacks. Any module could use them: they know nothing
//! of pmuclock's clocks.
//!
//! Whatever registers with the kernel here is a value whose `Drop` undoes it, so a load that fails
//! halfway unwinds by itself.

#![allow(unsafe_code)]

pub(crate) mod arch;
pub(crate) mod bindings;
pub(crate) mod cpu;
pub(crate) mod cpu_slots;
pub(crate) mod function_hook;
pub(crate) mod hotplug;
pub(crate) mod kprobe;
pub(crate) mod mapped_file;
pub(crate) mod module;
pub(crate) mod mutex;
pub(crate) mod notifier;
pub(crate) mod perf_event;
pub(crate) mod posix_clock;
pub(crate) mod procfs;
pub(crate) mod random;
pub(crate) mod rcu;
pub(crate) mod rcu_table;
pub(crate) mod sched;
pub(crate) mod suspend;
pub(crate) mod task;
pub(crate) mod time;
pub(crate) mod trace_clock;
pub(crate) mod tracepoint;
pub(crate) mod vmalloc;
pub(crate) mod work;
