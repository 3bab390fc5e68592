// SPDX-License-Identifier: GPL-2.0

//! Keeping the module's code alive for as long as anything can run it.

use super::bindings;
use core::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use kernel::prelude::*;

static LOADED: AtomicBool = AtomicBool::new(false);

/// A reference that makes `rmmod` fail.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Fails while the module is unloading, and also while it is loading, because a load that fails
    /// frees the module even if references exist. Any context may call it.
    pub(crate) fn get() -> Option<Self> {
        if !LOADED.load(Acquire) {
            return None;
        }
        // SAFETY: The module exists while its code runs.
        let got = unsafe { bindings::try_module_get(bindings::pmuclock_this_module()) };
        got.then(|| Self(()))
    }

    /// Takes back a reference that was given to the kernel with `mem::forget`.
    ///
    /// # Safety
    ///
    /// It may be called once for each reference that was forgotten.
    pub(crate) unsafe fn reclaim() -> Self {
        Self(())
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: This value owns a reference. `Loaded::drop` waits for the code that follows.
        unsafe { bindings::module_put(bindings::pmuclock_this_module()) };
    }
}

/// The module's state, which a load makes and an unload drops.
pub(crate) trait Load: Sized + Send + Sync {
    fn load() -> Result<Self>;
}

/// The type to name in `module!`. It allows a [`ModuleRef`] only once the load can no longer fail.
pub(crate) struct Loaded<S>(S);

impl<S: Load> kernel::Module for Loaded<S> {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let state = S::load()?;
        LOADED.store(true, Release);
        Ok(Self(state))
    }
}

impl<S> Drop for Loaded<S> {
    fn drop(&mut self) {
        // A reference is dropped a moment before its holder lets go: a probe on entry to
        // `ring_buffer_set_clock` runs before the pointer is overwritten, and any holder has yet to
        // return from our code. None sleeps on the way, so the first wait sees them all out, and
        // the second every clock read that found the old pointer.
        //
        // SAFETY: It only waits, and an unload may sleep.
        unsafe { bindings::pmuclock_synchronize_rcu_tasks() };
        super::rcu::synchronize();
        super::rcu::synchronize_idle();
    }
}

/// Holds at most one [`ModuleRef`], for holders that cannot lock.
pub(crate) struct ModuleSlot(AtomicBool);

impl ModuleSlot {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn put(&self, module: ModuleRef) {
        if !self.0.swap(true, Release) {
            core::mem::forget(module);
        }
    }

    pub(crate) fn take(&self) -> Option<ModuleRef> {
        self.0.swap(false, Acquire).then(|| ModuleRef(()))
    }
}
