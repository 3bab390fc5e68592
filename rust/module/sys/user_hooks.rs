// SPDX-License-Identifier: GPL-2.0

//! Typed hooks on everything that bears on a program's reading of the counter.

use super::cpu::Pinned;
use super::function_hook::{FunctionHook, OnEntry};
use super::pmu::Local;
use super::tracepoint::{self, Probe, Synchronize, BEFORE_RECORDERS};
use super::{arch, bindings};
use core::ffi::CStr;
use core::marker::PhantomData;
use kernel::prelude::*;

/// What is happening on this CPU.
pub(crate) trait Changes {
    /// Perf has started, reloaded, moved or removed the clock's counter, perhaps in an NMI.
    fn counter_changed(here: &Pinned);
    /// The running task may be about to lose its right to read counters. Interrupts stay off until
    /// that is settled, and its restartable sequence will be abandoned.
    fn access_changes(here: &Pinned);
    /// The running task is about to be switched out, or to wake or fork another.
    fn hands_over(here: &Pinned);
    /// A task has been switched in, with its address space. Interrupts are off.
    fn switched_in(here: &Pinned);
    /// A timer interrupt, such as the tick, has come. Interrupts are off.
    fn timer(here: &Pinned);
}

struct CounterChanged<C>(PhantomData<C>);

impl<C: Changes> OnEntry for CounterChanged<C> {
    #[inline(always)]
    fn enter(event: usize) {
        Pinned::with(|here| {
            if Local::new(here).is_event(event) {
                C::counter_changed(here);
            }
        });
    }
}

struct AccessChanges<C>(PhantomData<C>);

impl<C: Changes> OnEntry for AccessChanges<C> {
    #[inline(always)]
    fn enter(_: usize) {
        Pinned::with(|here| {
            C::access_changes(here);
            restart_sequence(here);
        });
    }
}

struct SwitchedIn<C>(PhantomData<C>);

impl<C: Changes> OnEntry for SwitchedIn<C> {
    #[inline(always)]
    fn enter(_: usize) {
        Pinned::with_irqs_off(C::switched_in);
    }
}

/// Has the kernel abandon any restartable sequence that the running task is in, as `membarrier`
/// does. Interrupts must be off, and this must not be an NMI.
pub(crate) fn restart_sequence(_: &Pinned) {
    // SAFETY: It only sets flags of the running task.
    unsafe { bindings::pmuclock_rseq_sched_switch_event() };
}

/// Whether the running task may read this CPU's counters, which must be readable by the kernel.
pub(crate) fn may_read_counters(local: &Local<'_>) -> bool {
    // SAFETY: A counter is in use, so by the invariant of `Local` the counters are readable.
    local.is_counting() && unsafe { arch::user_may_read_counters() }
}

/// Whether it may, on an architecture where it cannot find that out for itself.
pub(crate) fn is_told_it_may_read(_: &Pinned) -> bool {
    // SAFETY: On x86-64 it has no preconditions.
    cfg!(CONFIG_X86_64) && unsafe { arch::user_may_read_counters() }
}

/// Whether the running task has a perf event of the kind that earns the right to read counters.
pub(crate) fn has_asked_to_read(_: &Pinned) -> bool {
    // SAFETY: Preemption is off, which holds off RCU.
    unsafe { bindings::pmuclock_current_has_user_event() }
}

// Each of these has its tracepoint's exact signature, and only the tracepoint may call it.

type RawTask = *mut bindings::task_struct;

unsafe extern "C" fn switch<C: Changes>(
    _: *mut c_void,
    _: bool,
    _: RawTask,
    _: RawTask,
    _: c_uint,
) {
    // SAFETY: `__schedule` has interrupts off.
    C::hands_over(&unsafe { Pinned::new() });
}

unsafe extern "C" fn wake<C: Changes>(_: *mut c_void, _: RawTask) {
    // SAFETY: `try_to_wake_up` and `wake_up_new_task` have preemption off.
    C::hands_over(&unsafe { Pinned::new() });
}

extern "C" fn scheduled<C: Changes>(_: *mut c_void, switched: bool) {
    if switched {
        Pinned::with_irqs_off(C::switched_in);
    }
}

extern "C" fn timer<C: Changes>(
    _: *mut c_void,
    _: *mut bindings::hrtimer,
    _: bindings::pmuclock_hrtimer_now,
) {
    Pinned::with_irqs_off(C::timer);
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
    probes: KVec<Probe>,
    functions: KVec<FunctionHook>,
    _wait: Synchronize,
}

impl Hooks {
    pub(crate) fn attach<C: Changes>() -> Result<Self> {
        if obstacle().is_some() {
            return Err(ENODEV);
        }
        let mut this = Self {
            probes: KVec::new(),
            functions: KVec::new(),
            _wait: Synchronize,
        };
        this.hook::<CounterChanged<C>>(&[[c"perf_event_update_userpage"]])?;
        this.hook::<AccessChanges<C>>(arch::USER_ACCESS_WRITERS)?;
        let hooks: [(&CStr, *mut c_void); 4] = [
            (c"sched_switch", switch::<C> as *mut c_void),
            (c"sched_waking", wake::<C> as *mut c_void),
            (c"sched_wakeup_new", wake::<C> as *mut c_void),
            (c"hrtimer_expire_entry", timer::<C> as *mut c_void),
        ];
        for (name, function) in hooks {
            // SAFETY: The function has the tracepoint's signature, which layout.c checks.
            unsafe { this.probe(name, function) }?;
        }
        if bindings::PMUCLOCK_HAVE_SCHED_EXIT_TP != 0 {
            // SAFETY: The function has the tracepoint's signature, which that constant tells.
            unsafe { this.probe(c"sched_exit_tp", scheduled::<C> as *mut c_void) }?;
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

    /// # Safety
    ///
    /// `function` must have the tracepoint's signature, and use statics only.
    unsafe fn probe(&mut self, name: &CStr, function: *mut c_void) -> Result {
        let tracepoint = tracepoint::find(name).ok_or(ENOENT)?;
        // SAFETY: By the caller's promise. The tracepoint is the kernel's own, and `_wait` is
        // dropped after `probes`.
        let probe = unsafe { Probe::new(tracepoint, function, BEFORE_RECORDERS) }?;
        Ok(self.probes.push(probe, GFP_KERNEL)?)
    }
}
