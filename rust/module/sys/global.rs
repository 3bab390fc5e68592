// SPDX-License-Identifier: GPL-2.0

//! Static data behind a mutex. Unlike `global_lock!`, it needs no unsafe call before its first use,
//! because C defines the mutexes.

use super::bindings;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

/// The module's mutexes, outermost first.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Keeper,
    Ordering,
    Direct,
    Guest,
    Host,
    Kvm,
    /// Nests inside `mmap_lock`, so it is never held with another.
    Mappings,
    /// Nests inside `mmap_lock` too, so no other is taken under it.
    Window,
    /// Nests inside the CPU hotplug lock, which the ones above may take.
    Counters,
}

impl Lock {
    fn raw(self) -> *mut bindings::mutex {
        match self {
            Self::Keeper => &raw mut bindings::pmuclock_keeper_lock,
            Self::Ordering => &raw mut bindings::pmuclock_ordering_lock,
            Self::Direct => &raw mut bindings::pmuclock_direct_lock,
            Self::Guest => &raw mut bindings::pmuclock_guest_lock,
            Self::Host => &raw mut bindings::pmuclock_host_lock,
            Self::Kvm => &raw mut bindings::pmuclock_kvm_lock,
            Self::Mappings => &raw mut bindings::pmuclock_mappings_lock,
            Self::Window => &raw mut bindings::pmuclock_window_lock,
            Self::Counters => &raw mut bindings::pmuclock_counters_lock,
        }
    }
}

/// A static is never dropped, so whoever fills one must empty it before the module goes.
pub(crate) struct Global<T>(Lock, UnsafeCell<T>);

// SAFETY: The mutex admits one thread at a time.
unsafe impl<T: Send> Sync for Global<T> {}

impl<T> Global<T> {
    pub(crate) const fn new(lock: Lock, value: T) -> Self {
        Self(lock, UnsafeCell::new(value))
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        // SAFETY: `DEFINE_MUTEX` initialised it.
        unsafe { bindings::pmuclock_mutex_lock(self.0.raw()) };
        Guard(self, PhantomData)
    }
}

/// # Invariants
///
/// This thread holds the mutex.
pub(crate) struct Guard<'a, T>(&'a Global<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant, no other guard exists.
        unsafe { &*self.0 .1.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant, no other guard exists.
        unsafe { &mut *self.0 .1.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::pmuclock_mutex_unlock(self.0 .0.raw()) };
    }
}
