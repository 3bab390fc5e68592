// SPDX-License-Identifier: GPL-2.0

//! The current task, and work that it does on its way back to user space.

use super::bindings;
use super::module::ModuleRef;
use core::cell::UnsafeCell;
use core::mem::{self, MaybeUninit};
use core::ptr;
use core::sync::atomic::{
    AtomicPtr,
    Ordering::{Acquire, Relaxed, Release},
};

/// Tells the current task from every other living one. Never zero.
pub(crate) fn current_id() -> usize {
    // SAFETY: It has no preconditions.
    unsafe { bindings::pmuclock_current() }.addr()
}

/// Something that a probe leaves for its task to finish.
pub(crate) trait Finish: Sync + 'static {
    /// Runs before the system call returns, and may sleep.
    fn finish(&'static self);
}

/// # Invariants
///
/// While `item` is set, `head` belongs to the kernel, and so does a forgotten [`ModuleRef`].
#[repr(C)]
pub(crate) struct TaskWork<T> {
    head: UnsafeCell<MaybeUninit<bindings::callback_head>>,
    item: AtomicPtr<T>,
}

// SAFETY: Only the thread that set `item` touches `head`.
unsafe impl<T: Sync> Sync for TaskWork<T> {}

impl<T: Finish> TaskWork<T> {
    pub(crate) const fn new() -> Self {
        Self {
            head: UnsafeCell::new(MaybeUninit::zeroed()),
            item: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Has the current task finish `item`, and returns whether it will. Not for NMIs.
    pub(crate) fn queue(&'static self, item: &'static T) -> bool {
        let Some(module) = ModuleRef::get() else {
            return false;
        };
        let (none, item) = (ptr::null_mut(), ptr::from_ref(item).cast_mut());
        if self
            .item
            .compare_exchange(none, item, Acquire, Relaxed)
            .is_err()
        {
            return false;
        }
        let head = ptr::from_ref(self)
            .cast::<bindings::callback_head>()
            .cast_mut();
        // SAFETY: Setting `item` made `head`, the first field, ours.
        let queued = unsafe {
            (*head).func = Some(Self::run);
            bindings::task_work_add(bindings::pmuclock_current(), head, bindings::TWA_RESUME) == 0
        };
        if queued {
            mem::forget(module);
        } else {
            self.item.store(none, Release);
        }
        queued
    }

    /// # Safety
    ///
    /// Only for the kernel to call, once for each time that `queue` succeeded.
    unsafe extern "C" fn run(head: *mut bindings::callback_head) {
        // SAFETY: `head` begins a static `Self`, and the invariant gives us the reference.
        let (this, _module) = unsafe { (&*head.cast::<Self>(), ModuleRef::reclaim()) };
        // SAFETY: `queue` stored a `&'static T`.
        unsafe { &*this.item.swap(ptr::null_mut(), Release) }.finish();
    }
}
