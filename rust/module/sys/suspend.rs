// SPDX-License-Identifier: GPL-2.0

//! System suspend and hibernation.

use super::bindings;
use super::notifier::{Link, Notifier, Registration};
use core::marker::PhantomData;
use kernel::prelude::*;

pub(crate) trait Suspend {
    /// Called with `true` before the machine sleeps, and `false` once it is awake or gave up.
    fn suspending(suspending: bool);
}

struct Chain<S>(PhantomData<S>);

// SAFETY: These are the pair of a blocking chain.
unsafe impl<S: Suspend> Notifier for Chain<S> {
    const REGISTER: Link = bindings::pmuclock_register_pm_notifier;
    const UNREGISTER: Link = bindings::pmuclock_unregister_pm_notifier;

    unsafe fn notify(action: c_ulong, _: *mut c_void) {
        use bindings::*;
        match action as u32 {
            PM_SUSPEND_PREPARE | PM_HIBERNATION_PREPARE | PM_RESTORE_PREPARE => S::suspending(true),
            PM_POST_SUSPEND | PM_POST_HIBERNATION | PM_POST_RESTORE => S::suspending(false),
            _ => {}
        }
    }
}

pub(crate) fn register<S: Suspend>() -> Result<Registration> {
    Registration::new::<Chain<S>>()
}
