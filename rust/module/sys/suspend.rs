// SPDX-License-Identifier: GPL-2.0

//! System suspend and hibernation.

use super::bindings;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

pub(crate) trait Suspend {
    /// Called with `true` before the machine sleeps, and `false` once it is awake or gave up.
    fn suspending(suspending: bool);
}

/// # Invariants
///
/// The block is on the PM notifier chain.
pub(crate) struct Registration(KBox<Opaque<bindings::notifier_block>>);

// SAFETY: Any thread may unregister it.
unsafe impl Send for Registration {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Registration {}

impl Registration {
    pub(crate) fn new<S: Suspend>() -> Result<Self> {
        unsafe extern "C" fn notify<S: Suspend>(
            _: *mut bindings::notifier_block,
            action: c_ulong,
            _: *mut c_void,
        ) -> c_int {
            use bindings::*;
            match action as u32 {
                PM_SUSPEND_PREPARE | PM_HIBERNATION_PREPARE | PM_RESTORE_PREPARE => {
                    S::suspending(true)
                }
                PM_POST_SUSPEND | PM_POST_HIBERNATION | PM_POST_RESTORE => S::suspending(false),
                _ => {}
            }
            NOTIFY_DONE as i32
        }

        let block = bindings::notifier_block {
            notifier_call: Some(notify::<S>),
            ..Default::default()
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block stays where it is until `drop` has unregistered it.
        to_result(unsafe { bindings::pmuclock_register_pm_notifier(block.get()) })?;
        Ok(Self(block))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::pmuclock_unregister_pm_notifier(self.0.get()) };
    }
}
