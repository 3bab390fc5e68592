// SPDX-License-Identifier: GPL-2.0

//! The keeper: the module's one work item, for what probes and clock reads may not do themselves.
//! It runs on an unbound queue, so isolated CPUs never see it.

use super::bindings;
use super::global::{Global, Lock};
use super::module::ModuleRef;
use kernel::prelude::*;

const INTERVAL_MS: u32 = 1000;

/// The keeper's round.
pub(crate) type Round = dyn FnMut() + Send;

static ROUND: Global<Option<KBox<Round>>> = Global::new(Lock::Keeper, None);

/// Runs a round every second and after each [`kick`], until it is dropped, which is final.
pub(crate) struct Keeper(());

impl Keeper {
    pub(crate) fn start(round: KBox<Round>) -> Self {
        *ROUND.lock() = Some(round);
        // SAFETY: It has no preconditions, and `drop` cancels the work.
        unsafe { bindings::pmuclock_keeper_queue(INTERVAL_MS) };
        Self(())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // SAFETY: C initialised both. The unload has begun, so no kick is to come, and cancelling
        // also stops a work item that queues itself.
        unsafe {
            bindings::irq_work_sync(&raw mut bindings::pmuclock_keeper_kick);
            bindings::cancel_delayed_work_sync(&raw mut bindings::pmuclock_keeper_work);
        }
        *ROUND.lock() = None;
    }
}

/// Asks for a round soon, from any context.
pub(crate) fn kick() {
    if let Some(_module) = ModuleRef::get() {
        // SAFETY: C initialised it. The reference holds off `Keeper::drop`, which waits for it.
        unsafe { bindings::irq_work_queue(&raw mut bindings::pmuclock_keeper_kick) };
    }
}

#[no_mangle]
extern "C" fn pmuclock_keeper_kicked(_: *mut bindings::irq_work) {
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_keeper_queue_now() };
}

#[no_mangle]
extern "C" fn pmuclock_keeper_run(_: *mut bindings::work_struct) {
    if let Some(round) = ROUND.lock().as_mut() {
        round();
    }
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_keeper_queue(INTERVAL_MS) };
}
