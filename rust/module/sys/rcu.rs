// SPDX-License-Identifier: GPL-2.0

//! A pointer that code with preemption off may follow without a lock.

use super::bindings;
use super::cpu::PreemptOff;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::{
    AtomicPtr,
    Ordering::{AcqRel, Acquire, Relaxed},
};
use kernel::prelude::*;

/// Waits until every [`PreemptOff`] that exists now is gone.
pub(crate) fn synchronize() {
    // SAFETY: It only waits.
    unsafe { bindings::synchronize_rcu() };
}

/// Waits for the clock reads that [`synchronize`] misses on older kernels, where the idle loop can
/// be traced while RCU is not watching. It may take the CPU hotplug lock.
pub(crate) fn synchronize_idle() {
    // SAFETY: It only waits.
    unsafe { bindings::pmuclock_synchronize_idle() };
}

/// For statics: it has no `Drop`, so whoever fills one must empty it before the module goes.
///
/// # Invariants
///
/// The pointer is null or from a [`KBox`], which is freed a grace period after it leaves.
pub(crate) struct RcuCell<T>(AtomicPtr<T>, PhantomData<KBox<T>>);

impl<T: Send + Sync> RcuCell<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get<'a>(&'a self, _: &'a PreemptOff) -> Option<&'a T> {
        // SAFETY: By the invariant, since no grace period ends while preemption is off.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Stores the value if the cell is empty, and otherwise gives it back.
    pub(crate) fn fill(&self, value: KBox<T>) -> Result<(), KBox<T>> {
        let (empty, new) = (ptr::null_mut(), KBox::into_raw(value));
        let stored = self.0.compare_exchange(empty, new, AcqRel, Relaxed);
        // SAFETY: The pointer was made above, and was not stored.
        stored.map(drop).map_err(|_| unsafe { KBox::from_raw(new) })
    }

    /// Empties the cell, and sleeps until no reader has the old value. If clock reads use the cell,
    /// the caller must keep that value until after [`synchronize_idle`].
    pub(crate) fn take(&self) -> Option<KBox<T>> {
        let old = self.0.swap(ptr::null_mut(), AcqRel);
        (!old.is_null()).then(|| {
            synchronize();
            // SAFETY: By the invariant, and the swap gave it to us alone.
            unsafe { KBox::from_raw(old) }
        })
    }
}
