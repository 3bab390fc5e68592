// SPDX-License-Identifier: GPL-2.0

//! Probes on tracepoints, exported or not.

use super::bindings;
use core::ffi::CStr;
use core::ptr::{self, NonNull};
use kernel::error::to_result;
use kernel::prelude::*;

/// Runs before ftrace's and perf's probes make their records.
pub(crate) const BEFORE_RECORDERS: c_int = bindings::TRACEPOINT_DEFAULT_PRIO as c_int + 1;
/// Runs after they have.
pub(crate) const AFTER_RECORDERS: c_int = bindings::TRACEPOINT_DEFAULT_PRIO as c_int - 1;

/// Whether `tracepoint` has this name.
///
/// # Safety
///
/// `tracepoint` must be valid.
unsafe fn is_named(tracepoint: *const bindings::tracepoint, name: &CStr) -> bool {
    // SAFETY: A valid tracepoint's name is a C string.
    unsafe { CStr::from_ptr((*tracepoint).name.cast()) == name }
}

/// Finds a tracepoint of the kernel proper, which lives for ever.
pub(crate) fn find(name: &CStr) -> Option<NonNull<bindings::tracepoint>> {
    type Search<'a> = (&'a CStr, Option<NonNull<bindings::tracepoint>>);

    unsafe extern "C" fn visit(tracepoint: *mut bindings::tracepoint, search: *mut c_void) {
        // SAFETY: `search` is the one below.
        let (name, found) = unsafe { &mut *search.cast::<Search<'_>>() };
        // SAFETY: The kernel passes one of its tracepoints.
        if unsafe { is_named(tracepoint, name) } {
            *found = NonNull::new(tracepoint);
        }
    }

    let mut search: Search<'_> = (name, None);
    // SAFETY: `search` outlives the walk.
    unsafe { bindings::for_each_kernel_tracepoint(Some(visit), (&raw mut search).cast()) };
    search.1
}

/// Finds a tracepoint of `module`, if that is called `module_name`.
///
/// # Safety
///
/// `module` must stay loaded during the call.
pub(crate) unsafe fn find_in(
    module: *mut bindings::module,
    module_name: &CStr,
    name: &CStr,
) -> Option<NonNull<bindings::tracepoint>> {
    // SAFETY: By the caller's promise. A module has a name and `num_tracepoints` tracepoints.
    unsafe {
        if CStr::from_ptr((&raw const (*module).name).cast()) != module_name {
            return None;
        }
        (0..(*module).num_tracepoints as usize)
            .map(|n| bindings::pmuclock_tracepoint_ptr_deref((*module).tracepoints_ptrs.add(n)))
            .find(|&tracepoint| is_named(tracepoint, name))
            .and_then(NonNull::new)
    }
}

/// # Invariants
///
/// `function` is registered on `tracepoint`.
pub(crate) struct Probe {
    tracepoint: NonNull<bindings::tracepoint>,
    function: *mut c_void,
}

// SAFETY: Any thread may unregister it.
unsafe impl Send for Probe {}

impl Probe {
    /// # Safety
    ///
    /// `tracepoint` must outlive the probe, and `function` must take a pointer followed by exactly
    /// the tracepoint's arguments. Drop a [`Synchronize`] after it, before anything that
    /// `function` uses goes away.
    pub(crate) unsafe fn new(
        tracepoint: NonNull<bindings::tracepoint>,
        function: *mut c_void,
        priority: c_int,
    ) -> Result<Self> {
        // SAFETY: By the caller's promise.
        to_result(unsafe {
            bindings::tracepoint_probe_register_prio(
                tracepoint.as_ptr(),
                function,
                ptr::null_mut(),
                priority,
            )
        })?;
        Ok(Self {
            tracepoint,
            function,
        })
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let tracepoint = self.tracepoint.as_ptr();
        // SAFETY: By the invariant.
        unsafe {
            bindings::tracepoint_probe_unregister(tracepoint, self.function, ptr::null_mut())
        };
    }
}

/// When dropped, waits for every call of the probes that were dropped before it.
pub(crate) struct Synchronize;

impl Drop for Synchronize {
    fn drop(&mut self) {
        // SAFETY: It only waits.
        unsafe { bindings::pmuclock_tracepoint_synchronize_unregister() };
    }
}
