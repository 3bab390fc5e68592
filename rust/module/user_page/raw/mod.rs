// SPDX-License-Identifier: GPL-2.0

//! Hooks on the kernel functions that change the counter, or a program's right to read it.

#![allow(unsafe_code)]

pub(super) mod file;

use crate::pmu::{Kind, Local, Which};
use crate::pmuclock_core::thread::ThreadPage;
use crate::sys::bindings;
use crate::sys::cpu::PreemptOff;
use crate::sys::function_hook::{FunctionHook, OnEntry};
use crate::sys::tracepoint::{self, Probe, Synchronize, BEFORE_RECORDERS};
use crate::sys::vmalloc::Atomics;
use core::ffi::CStr;
use core::marker::PhantomData;
use kernel::prelude::*;

/// Apart from a context switch and `exec`, only these can clear CR4.PCE under a program. The second
/// does when it runs halfway through a write to `rdpmc` in sysfs. Both have interrupts off.
///
/// Where the second is inlined, the function that it calls will do, at a cost to every switch.
#[cfg(CONFIG_X86_64)]
const USER_ACCESS_WRITERS: &[[&CStr; 2]] = &[
    [c"cr4_update_pce", c"unuse_temporary_mm"],
    [c"cr4_update_pce", c"switch_mm_irqs_off"],
];

/// Only these can clear PMUSERENR_EL0 under a program. Both have interrupts off.
#[cfg(CONFIG_ARM64)]
const USER_ACCESS_WRITERS: &[[&CStr; 2]] =
    &[[c"armv8pmu_start", c"armv8pmu_disable_user_access_ipi"]];

// SAFETY: Its fields are atomics.
unsafe impl Atomics for ThreadPage {}

/// What is happening on this CPU.
pub(crate) trait Changes {
    /// Perf has started, reloaded, moved or removed a clock's counter, perhaps in an NMI.
    fn counter_changed(here: &PreemptOff, kind: Kind);
    /// The running task may be about to lose its right to read counters. Interrupts stay off until
    /// that is settled, and its restartable sequence will be abandoned.
    fn access_changes(here: &PreemptOff);
    /// A task has been switched in, with its address space. Only x86-64 tells of this.
    fn switched_in(here: &PreemptOff);
}

struct CounterChanged<C>(PhantomData<C>);

impl<C: Changes> OnEntry for CounterChanged<C> {
    #[inline(always)]
    fn enter(event: usize) {
        PreemptOff::with(|here| {
            for kind in Kind::ALL {
                if Local::new(here, Which::Clock(kind)).is_event(event) {
                    C::counter_changed(here, kind);
                }
            }
        });
    }
}

struct AccessChanges<C>(PhantomData<C>);

impl<C: Changes> OnEntry for AccessChanges<C> {
    #[inline(always)]
    fn enter(_: usize) {
        PreemptOff::with(|here| {
            C::access_changes(here);
            restart_sequence(here);
        });
    }
}

struct SwitchedIn<C>(PhantomData<C>);

impl<C: Changes> OnEntry for SwitchedIn<C> {
    #[inline(always)]
    fn enter(_: usize) {
        PreemptOff::with(C::switched_in);
    }
}

/// Has the kernel abandon any restartable sequence that the running task is in, as `membarrier`
/// does. Interrupts must be off, and this must not be an NMI.
fn restart_sequence(_: &PreemptOff) {
    // SAFETY: It only sets flags of the running task.
    unsafe { bindings::pmuclock_rseq_sched_switch_event() };
}

/// Whether the running task has a perf event of the kind that earns the right to read counters.
pub(crate) fn has_asked_to_read(_: &PreemptOff) -> bool {
    // SAFETY: Preemption is off, which holds off RCU.
    unsafe { bindings::pmuclock_current_has_user_event() }
}

/// # Safety
///
/// Only the tracepoint `sched_exit_tp` may call it.
unsafe extern "C" fn scheduled<C: Changes>(_: *mut c_void, switched: bool) {
    if switched {
        // SAFETY: `__schedule` and `schedule_tail` have preemption off.
        C::switched_in(&unsafe { PreemptOff::new() });
    }
}

/// Why this kernel cannot have the hooks, if that is known without trying.
pub(crate) fn obstacle() -> Option<&'static str> {
    // SAFETY: It has no preconditions.
    if unsafe { bindings::pmuclock_uses_pseudo_nmi() } {
        Some("the kernel uses pseudo-NMIs, from which a program's read cannot be restarted")
    } else if cfg!(CONFIG_LTO) {
        Some("link-time optimisation may have inlined the functions that must be hooked")
    } else if cfg!(not(any(
        CONFIG_DYNAMIC_FTRACE_WITH_ARGS,
        CONFIG_DYNAMIC_FTRACE_WITH_REGS
    ))) {
        Some("the kernel's function tracer cannot pass arguments to a hook")
    } else {
        None
    }
}

/// The hooks, which have all returned by the time that this has been dropped.
pub(crate) struct Hooks {
    probe: Option<Probe>,
    functions: KVec<FunctionHook>,
    _wait: Synchronize,
}

impl Hooks {
    pub(crate) fn attach<C: Changes>() -> Result<Self> {
        if obstacle().is_some() {
            return Err(ENODEV);
        }
        let mut this = Self {
            probe: None,
            functions: KVec::new(),
            _wait: Synchronize,
        };
        this.hook::<CounterChanged<C>>(&[[c"perf_event_update_userpage"]])?;
        this.hook::<AccessChanges<C>>(USER_ACCESS_WRITERS)?;
        if cfg!(CONFIG_ARM64) {
            // A program can see for itself whether it may read counters.
        } else if bindings::PMUCLOCK_HAVE_SCHED_EXIT_TP != 0 {
            let tracepoint = tracepoint::find(c"sched_exit_tp").ok_or(ENOENT)?;
            let function = scheduled::<C> as *mut c_void;
            // SAFETY: The tracepoint is the kernel's own, and that constant says that it has the
            // function's signature. The function uses statics only, and `_wait` is dropped last.
            this.probe = Some(unsafe { Probe::new(tracepoint, function, BEFORE_RECORDERS) }?);
        } else {
            // Every task begins its turn here. The compiler may have added a suffix to the name.
            this.hook::<SwitchedIn<C>>(&[[c"finish_task_switch*"]])?;
        }
        Ok(this)
    }

    /// Hooks the first of these sets of functions that the kernel has.
    fn hook<H: OnEntry>(&mut self, choices: &[impl AsRef<[&'static CStr]>]) -> Result {
        for functions in choices {
            match FunctionHook::new::<H>(functions.as_ref()) {
                Err(error) if error == EINVAL => {}
                hook => return Ok(self.functions.push(hook?, GFP_KERNEL)?),
            }
        }
        Err(ENOENT)
    }
}
