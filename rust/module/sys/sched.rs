// SPDX-License-Identifier: GPL-2.0

//! Typed hooks on the scheduler's tracepoints.

use super::bindings;
use super::cpu::{CpuId, PreemptOff};
use super::tracepoint::{self, Probe, Synchronize, AFTER_RECORDERS, BEFORE_RECORDERS};
use core::ffi::CStr;
use core::sync::atomic::{fence, Ordering::Acquire};
use kernel::prelude::*;

/// A task, for the length of a hook.
pub(crate) struct Task(*const bindings::task_struct);

impl Task {
    /// What [`super::task::current_id`] gives in it.
    #[inline(always)]
    pub(crate) fn id(&self) -> usize {
        self.0.addr()
    }

    /// The CPU that it belongs to.
    #[inline(always)]
    pub(crate) fn cpu(&self) -> CpuId {
        // SAFETY: The tracepoint's caller keeps the task alive, and this is `task_cpu`.
        unsafe { CpuId::new((&raw const (*self.0).thread_info.cpu).read_volatile()) }
    }

    /// Whether another CPU is moving it, or has moved it, away from `cpu`.
    #[inline(always)]
    pub(crate) fn is_leaving(&self, cpu: CpuId) -> bool {
        const TASK_ON_RQ_MIGRATING: i64 = 2;
        // SAFETY: The tracepoint's caller keeps the task alive.
        let on_rq = unsafe { (&raw const (*self.0).on_rq).read_volatile() };
        fence(Acquire);
        i64::from(on_rq) == TASK_ON_RQ_MIGRATING || self.cpu() != cpu
    }
}

/// What the scheduler is doing on this CPU. No hook interrupts a clock read, except `wake`,
/// `migrate` and `timer`.
pub(crate) trait Events {
    /// It is about to switch tasks, and has not yet recorded that.
    fn switch(here: &PreemptOff, previous: &Task, next: &Task);
    /// It is about to idle.
    fn idle_begins(here: &PreemptOff);
    /// It has left idle, and has not yet recorded that.
    fn idle_ends(here: &PreemptOff);
    /// It is waking or forking `task`, and ftrace and perf have already recorded that.
    fn wake(here: &PreemptOff, task: &Task);
    /// It moves `task`, which still belongs to its old CPU.
    fn migrate(task: &Task, to: CpuId);
    /// A timer interrupt, such as the tick, has come. Interrupts are off.
    fn timer(here: &PreemptOff);
}

type RawTask = *mut bindings::task_struct;

// Each of these has its tracepoint's exact signature, and only the tracepoint may call it.

unsafe extern "C" fn switch<S: Events>(
    _: *mut c_void,
    _: bool,
    previous: RawTask,
    next: RawTask,
    _: c_uint,
) {
    // SAFETY: `__schedule` has interrupts off.
    S::switch(&unsafe { PreemptOff::new() }, &Task(previous), &Task(next));
}

unsafe extern "C" fn wake<S: Events>(_: *mut c_void, task: RawTask) {
    // SAFETY: `try_to_wake_up` and `wake_up_new_task` have preemption off.
    S::wake(&unsafe { PreemptOff::new() }, &Task(task));
}

unsafe extern "C" fn migrate<S: Events>(_: *mut c_void, task: RawTask, to: c_int) {
    // SAFETY: `set_task_cpu` names a real CPU.
    S::migrate(&Task(task), unsafe { CpuId::new(to as u32) });
}

unsafe extern "C" fn idle_begins<S: Events>(_: *mut c_void, state: c_uint, _: c_uint) {
    if state != PWR_EVENT_EXIT {
        // SAFETY: The idle loop has preemption off.
        S::idle_begins(&unsafe { PreemptOff::new() });
    }
}

unsafe extern "C" fn idle_ends<S: Events>(_: *mut c_void, state: c_uint, _: c_uint) {
    if state == PWR_EVENT_EXIT {
        // SAFETY: The idle loop has preemption off.
        S::idle_ends(&unsafe { PreemptOff::new() });
    }
}

unsafe extern "C" fn timer<S: Events>(
    _: *mut c_void,
    _: *mut bindings::hrtimer,
    _: bindings::pmuclock_hrtimer_now,
) {
    // Soft timers, which the tick is not, run with interrupts on.
    // SAFETY: It has no preconditions.
    if unsafe { bindings::pmuclock_irqs_disabled() } {
        // SAFETY: Interrupts are off.
        S::timer(&unsafe { PreemptOff::new() });
    }
}

const PWR_EVENT_EXIT: c_uint = c_uint::MAX;

const HOOK_COUNT: usize = 7;

/// The hooks, which cost the scheduler nothing while they are detached.
pub(crate) struct Hooks {
    probes: [Option<(usize, Probe)>; HOOK_COUNT],
    _wait: Synchronize,
}

impl Hooks {
    pub(crate) fn new() -> Self {
        Self {
            probes: Default::default(),
            _wait: Synchronize,
        }
    }

    /// Attaches all the hooks of `S`, and then removes those that were attached before. Both may
    /// run for a moment, but no event is missed. After an error, nothing has changed.
    pub(crate) fn attach<S: Events>(&mut self) -> Result {
        #[rustfmt::skip]
        let hooks: [(&CStr, *mut c_void, c_int); HOOK_COUNT] = [
            (c"sched_switch", switch::<S> as *mut c_void, BEFORE_RECORDERS),
            (c"sched_waking", wake::<S> as *mut c_void, AFTER_RECORDERS),
            (c"sched_wakeup_new", wake::<S> as *mut c_void, AFTER_RECORDERS),
            (c"sched_migrate_task", migrate::<S> as *mut c_void, AFTER_RECORDERS),
            (c"cpu_idle", idle_begins::<S> as *mut c_void, AFTER_RECORDERS),
            (c"cpu_idle", idle_ends::<S> as *mut c_void, BEFORE_RECORDERS),
            (c"hrtimer_expire_entry", timer::<S> as *mut c_void, AFTER_RECORDERS),
        ];
        let mut added: [Option<(usize, Probe)>; HOOK_COUNT] = Default::default();
        let places = self.probes.iter().zip(&mut added);
        for ((name, function, priority), (old, new)) in hooks.into_iter().zip(places) {
            // The compiler merges identical functions, and a tracepoint takes each only once.
            if old.as_ref().is_none_or(|old| old.0 != function.addr()) {
                let tracepoint = tracepoint::find(name).ok_or(ENOENT)?;
                // SAFETY: The tracepoint is the kernel's own and the function has its signature.
                // The function uses statics only, and `_wait` is dropped after `probes`.
                let probe = unsafe { Probe::new(tracepoint, function, priority) }?;
                *new = Some((function.addr(), probe));
            }
        }
        for (old, new) in self.probes.iter_mut().zip(added) {
            *old = new.or(old.take());
        }
        Ok(())
    }

    /// Removes the hooks. Calls of them that have begun may still be running afterwards.
    pub(crate) fn detach(&mut self) {
        self.probes = Default::default();
    }
}
