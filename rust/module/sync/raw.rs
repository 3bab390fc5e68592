// SPDX-License-Identifier: GPL-2.0

//! The trace event `pmuclock:sync`.

#![allow(unsafe_code)]

use crate::sys::module::{ModuleRef, ModuleSlot};
use crate::sys::{bindings, work};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use kernel::prelude::*;

pub(crate) use bindings::pmuclock_sync as Record;

static ENABLED: AtomicBool = AtomicBool::new(false);
/// Unloading would empty every trace buffer, and ftrace takes no reference for an enabled event.
static HOLD: ModuleSlot = ModuleSlot::new();

/// Whether anything records the event. Each change wakes the poller, which updates the hooks.
#[inline(always)]
pub(crate) fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

pub(crate) fn emit(record: &Record) {
    // SAFETY: The record is only read.
    unsafe { bindings::pmuclock_trace_sync(record) };
}

// The kernel calls these under its tracepoint mutex, so they cannot attach probes themselves.

#[no_mangle]
extern "C" fn pmuclock_sync_enabled() -> c_int {
    let Some(module) = ModuleRef::get() else {
        return ENODEV.to_errno();
    };
    HOLD.put(module);
    ENABLED.store(true, Relaxed);
    work::kick();
    0
}

#[no_mangle]
extern "C" fn pmuclock_sync_disabled() {
    ENABLED.store(false, Relaxed);
    work::kick();
    drop(HOLD.take());
}
