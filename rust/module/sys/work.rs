// SPDX-License-Identifier: GPL-2.0

//! The poller: the module's one work item, which does what probes and clock reads may not do
//! themselves. It runs on an unbound queue, so isolated CPUs never see it.

use super::bindings;
use super::module::ModuleRef;
use super::mutex::Mutex;
use kernel::prelude::*;

const INTERVAL_MS: u32 = 1000;

type Poll = dyn FnMut() + Send;

static POLL: Mutex<Option<KBox<Poll>>> = Mutex::new(c"pmuclock_poll", None);

/// Calls a function every second and after each [`kick`], until it is dropped, which is final.
pub(crate) struct Poller(());

impl Poller {
    pub(crate) fn start(poll: KBox<Poll>) -> Self {
        *POLL.lock() = Some(poll);
        // SAFETY: It has no preconditions, and `drop` cancels the work.
        unsafe { bindings::pmuclock_poll_queue(INTERVAL_MS) };
        Self(())
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        // SAFETY: C initialised both. The unload has begun, so no kick is to come, and cancelling
        // also stops a work item that queues itself.
        unsafe {
            bindings::irq_work_sync(&raw mut bindings::pmuclock_poll_kick);
            bindings::cancel_delayed_work_sync(&raw mut bindings::pmuclock_poll_work);
        }
        *POLL.lock() = None;
    }
}

/// Has the poller run soon. Any context may call it.
pub(crate) fn kick() {
    if let Some(_module) = ModuleRef::get() {
        // SAFETY: C initialised it. The reference holds off `Poller::drop`, which waits for it.
        unsafe { bindings::irq_work_queue(&raw mut bindings::pmuclock_poll_kick) };
    }
}

#[no_mangle]
extern "C" fn pmuclock_poll_kicked(_: *mut bindings::irq_work) {
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_poll_queue_now() };
}

#[no_mangle]
extern "C" fn pmuclock_poll_run(_: *mut bindings::work_struct) {
    if let Some(poll) = POLL.lock().as_mut() {
        poll();
    }
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_poll_queue(INTERVAL_MS) };
}
