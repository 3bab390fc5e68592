// SPDX-License-Identifier: GPL-2.0

//! The current task.

use super::{arch, bindings};

/// Tells the current task from every other living one. Never zero.
pub(crate) fn current_id() -> usize {
    arch::current().addr()
}

/// A reference to a task. It does not keep the task alive, but keeps its id from being used again.
pub(crate) struct TaskRef(*mut bindings::task_struct);

// SAFETY: Any thread may drop the reference.
unsafe impl Send for TaskRef {}
// SAFETY: A shared reference gives only the address.
unsafe impl Sync for TaskRef {}

impl TaskRef {
    pub(crate) fn current() -> Self {
        // SAFETY: The current task exists.
        Self(unsafe { bindings::pmuclock_get_task_struct(arch::current().cast_mut()) })
    }

    /// What [`current_id`] gives in that task.
    #[inline(always)]
    pub(crate) fn id(&self) -> usize {
        self.0.addr()
    }
}

impl Drop for TaskRef {
    fn drop(&mut self) {
        // SAFETY: This value owns a reference.
        unsafe { bindings::pmuclock_put_task_struct(self.0) };
    }
}
