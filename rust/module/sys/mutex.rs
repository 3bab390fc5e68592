// SPDX-License-Identifier: GPL-2.0

//! A mutex for static data. Unlike `global_lock!`, it needs no unsafe call before its first use.

use super::bindings;
use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Relaxed, Release},
};
use kernel::types::Opaque;

/// A static is never dropped, so whoever fills one must empty it before the module goes.
///
/// # Invariants
///
/// Once `ready` is set, `raw` is initialised. Only the thread that set `claimed` sets it.
pub(crate) struct Mutex<T> {
    raw: Opaque<bindings::mutex>,
    /// What lockdep knows it by, and calls it.
    class: Opaque<bindings::lock_class_key>,
    name: &'static CStr,
    claimed: AtomicBool,
    ready: AtomicBool,
    data: UnsafeCell<T>,
}

// SAFETY: The mutex admits one thread at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub(crate) const fn new(name: &'static CStr, value: T) -> Self {
        Self {
            raw: Opaque::zeroed(),
            class: Opaque::zeroed(),
            name,
            claimed: AtomicBool::new(false),
            ready: AtomicBool::new(false),
            data: UnsafeCell::new(value),
        }
    }

    pub(crate) fn lock(&'static self) -> Guard<T> {
        while !self.ready.load(Acquire) {
            if self.claimed.swap(true, Relaxed) {
                // SAFETY: It only sleeps, as taking a mutex may.
                unsafe { bindings::msleep(1) };
                continue;
            }
            let name = self.name.as_ptr().cast();
            // SAFETY: No other thread uses the mutex yet. It never moves, nor do its class and name.
            unsafe { bindings::pmuclock_mutex_init(self.raw.get(), name, self.class.get()) };
            self.ready.store(true, Release);
        }
        // SAFETY: By the invariant.
        unsafe { bindings::pmuclock_mutex_lock(self.raw.get()) };
        Guard(self, PhantomData)
    }
}

/// # Invariants
///
/// This thread holds the mutex.
pub(crate) struct Guard<T: 'static>(&'static Mutex<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant, no other guard exists.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for Guard<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant, no other guard exists.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for Guard<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::mutex_unlock(self.0.raw.get()) };
    }
}
