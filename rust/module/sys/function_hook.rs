// SPDX-License-Identifier: GPL-2.0

//! Hooks on the entry of kernel functions, through ftrace, for calls that must never be missed. A
//! kprobe would not do: it can be disarmed, and is skipped if an NMI interrupts another kprobe.

use super::bindings;
use core::ffi::CStr;
use kernel::prelude::*;
use kernel::types::Opaque;

pub(crate) trait OnEntry {
    /// Runs in any context. It must call nothing that is hooked.
    fn enter(first_argument: usize);
}

/// While one exists, the kernel refuses to clear `kernel.ftrace_enabled`.
///
/// # Invariants
///
/// If `registered`, ftrace has `ops`.
pub(crate) struct FunctionHook {
    ops: KBox<Opaque<bindings::ftrace_ops>>,
    registered: bool,
}

// SAFETY: Any thread may unregister it.
unsafe impl Send for FunctionHook {}

#[cfg(not(any(CONFIG_DYNAMIC_FTRACE_WITH_ARGS, CONFIG_DYNAMIC_FTRACE_WITH_REGS)))]
impl FunctionHook {
    pub(crate) fn new<H: OnEntry>(_: &[&CStr]) -> Result<Self> {
        Err(ENODEV)
    }
}

#[cfg(any(CONFIG_DYNAMIC_FTRACE_WITH_ARGS, CONFIG_DYNAMIC_FTRACE_WITH_REGS))]
impl FunctionHook {
    /// Hooks all of `functions`, which are patterns as for `set_ftrace_filter`, or none.
    pub(crate) fn new<H: OnEntry>(functions: &[&CStr]) -> Result<Self> {
        use kernel::error::to_result;

        unsafe extern "C" fn enter<H: OnEntry>(
            _: c_ulong,
            _: c_ulong,
            _: *mut bindings::ftrace_ops,
            regs: *mut bindings::ftrace_regs,
        ) {
            // SAFETY: With the flags below, ftrace passes the arguments.
            H::enter(unsafe { bindings::pmuclock_ftrace_regs_first_argument(regs) });
        }

        // An empty filter would hook every function.
        if functions.is_empty() {
            return Err(EINVAL);
        }
        let registers = match cfg!(CONFIG_DYNAMIC_FTRACE_WITH_ARGS) {
            true => 0,
            false => bindings::FTRACE_OPS_FL_SAVE_REGS,
        };
        let ops = bindings::ftrace_ops {
            func: Some(enter::<H>),
            flags: (bindings::FTRACE_OPS_FL_PERMANENT | registers) as c_ulong,
            ..Default::default()
        };
        let mut this = Self {
            ops: KBox::new(Opaque::new(ops), GFP_KERNEL)?,
            registered: false,
        };
        for name in functions {
            // Ftrace writes to the pattern as it parses it.
            let mut pattern = KVec::new();
            pattern.extend_from_slice(name.to_bytes_with_nul(), GFP_KERNEL)?;
            let length = name.count_bytes() as c_int;
            // SAFETY: `ops` is ours and stays where it is, and the pattern is a string.
            to_result(unsafe {
                bindings::ftrace_set_filter(this.ops.get(), pattern.as_mut_ptr(), length, 0)
            })?;
        }
        // SAFETY: `ops` stays where it is until `drop` has unregistered it.
        to_result(unsafe { bindings::register_ftrace_function(this.ops.get()) })?;
        this.registered = true;
        Ok(this)
    }
}

#[cfg(any(CONFIG_DYNAMIC_FTRACE_WITH_ARGS, CONFIG_DYNAMIC_FTRACE_WITH_REGS))]
impl Drop for FunctionHook {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Ftrace waits for the calls of operations that a module owns.
        unsafe {
            if self.registered {
                bindings::unregister_ftrace_function(self.ops.get());
            }
            bindings::ftrace_free_filter(self.ops.get());
        }
    }
}
