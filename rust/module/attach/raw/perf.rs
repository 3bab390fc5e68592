// SPDX-License-Identifier: GPL-2.0

//! Hooks that let `perf_event_open` take the id of one of our POSIX clocks.
//!
//! An event that a user opened with our clock holds a reference to the module. The events that
//! inherit the clock need none, because each holds a reference to that parent. Only this file puts
//! our functions in an event, so the events that hold the module are exactly those that have one of
//! our functions and no parent.

use crate::clocks::{self, User};
use crate::pmuclock_core::clocks::ClockId;
use crate::sys::cpu::PreemptOff;
use crate::sys::kprobe::{Around, OnEntry, Probe, Regs, Useless};
use crate::sys::module::ModuleRef;
use crate::sys::perf_event::KernelEvent;
use crate::sys::{bindings, posix_clock};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::{mem, ptr};
use kernel::error::from_err_ptr;
use kernel::prelude::*;

const ALLOC: &CStr = c"perf_event_alloc";
const FREE: &CStr = c"security_perf_event_free";

/// Whether each hook has yet to fire for the first time.
static UNSEEN: [AtomicBool; 2] = [const { AtomicBool::new(true) }; 2];

fn seen(hook: &AtomicBool) {
    if hook.load(Relaxed) {
        hook.store(false, Relaxed);
    }
}

struct Alloc;

/// `struct perf_event *perf_event_alloc(struct perf_event_attr *attr, ...)`
impl Around for Alloc {
    const FUNCTION: &'static CStr = ALLOC;
    type Call = *mut bindings::perf_event_attr;

    unsafe fn enter(regs: &mut Regs) -> Option<Self::Call> {
        seen(&UNSEEN[0]);
        let attr = regs.argument::<bindings::perf_event_attr>(0);
        // SAFETY: The function is about to copy the attributes itself.
        unsafe { (*attr).use_clockid() != 0 && (*attr).clockid < 0 }.then_some(attr)
    }

    unsafe fn leave(attr: Self::Call, regs: &mut Regs) {
        let event = ptr::with_exposed_provenance_mut::<bindings::perf_event>(regs.return_value());
        let Ok(event) = from_err_ptr(event) else {
            return;
        };
        // SAFETY: The event is new, and nothing else uses it yet.
        let (inherited, id) = unsafe { (!(*event).parent.is_null(), (*event).attr.clockid) };
        if inherited {
            return;
        }
        posix_clock::with_open_device(id, |minor| {
            let (Some(clock), Some(module)) = (ClockId::from_minor(minor), ModuleRef::get()) else {
                return;
            };
            if User::PerfEvent.admit(clock) {
                mem::forget(module);
                // The caller goes on to reject clock ids that it does not know, so its flag is
                // cleared. The event keeps its own copy.
                // SAFETY: As above; and with no parent, `attr` is the caller's private copy.
                unsafe {
                    (*event).clock = Some(clocks::entry(clock).for_perf());
                    (*attr).set_use_clockid(0);
                }
            }
        });
    }
}

struct Free;

/// `void security_perf_event_free(struct perf_event *event)`, which freeing an event calls once.
impl OnEntry for Free {
    const FUNCTION: &'static CStr = FREE;

    unsafe fn enter(regs: &mut Regs) {
        seen(&UNSEEN[1]);
        let event = regs.argument::<bindings::perf_event>(0);
        // SAFETY: The event is valid until a grace period after this call.
        let (inherited, clock) = unsafe { (!(*event).parent.is_null(), (*event).clock) };
        let address = clock.map_or(0, |function| function as usize);
        let is_it = |&clock: &ClockId| clocks::entry(clock).for_perf() as usize == address;
        if let (false, Some(clock)) = (inherited, ClockId::ALL.into_iter().find(is_it)) {
            // SAFETY: `Alloc` forgot a reference when it gave this event the clock.
            let _module = unsafe { ModuleRef::reclaim() };
            User::PerfEvent.remove(clock);
        }
    }
}

/// The hooks, in place.
pub(crate) struct Probes([Probe; 2]);

impl Probes {
    pub(crate) fn new() -> Result<Self, Useless> {
        Ok(Self([
            Probe::on_entry::<Free>()?,
            Probe::around::<Alloc>()?,
        ]))
    }

    /// Makes and frees an event, and names a hook that failed to fire for it, if there is one.
    pub(crate) fn check(&self) -> Result<Option<Useless>> {
        let attr = bindings::perf_event_attr {
            type_: bindings::PERF_TYPE_SOFTWARE,
            config: bindings::PERF_COUNT_SW_DUMMY.into(),
            ..Default::default()
        };
        // An event on a task would switch on perf's scheduler hooks.
        drop(KernelEvent::disabled(
            attr,
            PreemptOff::with(PreemptOff::cpu),
        )?);
        let mut hooks = UNSEEN.iter().zip([ALLOC, FREE]);
        let silent = hooks.find(|(unseen, _)| unseen.load(Relaxed));
        Ok(silent.map(|(_, function)| Useless::Silent(function)))
    }

    pub(crate) fn probes(&self) -> &[Probe] {
        &self.0
    }
}
