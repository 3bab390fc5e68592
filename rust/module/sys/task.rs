// SPDX-License-Identifier: GPL-2.0

//! The current task.

/// Tells the current task from every other living one. Never zero.
pub(crate) fn current_id() -> usize {
    super::arch::current().addr()
}
