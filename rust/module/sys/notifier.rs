// SPDX-License-Identifier: GPL-2.0

//! Notifier chains.

use super::bindings;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

/// Registers or unregisters a block.
pub(crate) type Link = unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int;

/// A callback for one of the kernel's chains.
///
/// # Safety
///
/// The two functions must be the pair of one chain, and `UNREGISTER` must wait for running calls.
pub(crate) unsafe trait Notifier {
    const REGISTER: Link;
    const UNREGISTER: Link;

    /// # Safety
    ///
    /// The arguments must come from that chain.
    unsafe fn notify(action: c_ulong, data: *mut c_void);
}

/// # Invariants
///
/// The block is on the chain that `unregister` takes it off.
pub(crate) struct Registration {
    block: KBox<Opaque<bindings::notifier_block>>,
    unregister: Link,
}

// SAFETY: Any thread may unregister it.
unsafe impl Send for Registration {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Registration {}

impl Registration {
    pub(crate) fn new<N: Notifier>() -> Result<Self> {
        unsafe extern "C" fn notify<N: Notifier>(
            _: *mut bindings::notifier_block,
            action: c_ulong,
            data: *mut c_void,
        ) -> c_int {
            // SAFETY: Only the chain calls this.
            unsafe { N::notify(action, data) };
            bindings::NOTIFY_DONE as c_int
        }

        let block = bindings::notifier_block {
            notifier_call: Some(notify::<N>),
            ..Default::default()
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block stays where it is until `drop` has unregistered it.
        to_result(unsafe { N::REGISTER(block.get()) })?;
        Ok(Self {
            block,
            unregister: N::UNREGISTER,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { (self.unregister)(self.block.get()) };
    }
}
