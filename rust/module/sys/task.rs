// SPDX-License-Identifier: GPL-2.0

//! The current task.

/// Tells the current task from every other living one. Never zero.
pub(crate) fn current_id() -> usize {
    // SAFETY: It has no preconditions.
    unsafe { super::bindings::pmuclock_current() }.addr()
}
