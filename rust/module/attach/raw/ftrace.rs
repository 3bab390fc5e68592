// SPDX-License-Identifier: GPL-2.0

//! Typed hooks on the functions through which ftrace selects, shows and drops a clock.
//!
//! `kernel/trace/`'s structures are private, so instances and buffers are known here only by their
//! addresses, which are compared and never followed.

use crate::sys::bindings;
use crate::sys::kprobe::{Around, Detour, OnEntry, Probe, Regs, Useless};
use crate::sys::trace_clock::Entry;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::sync::atomic::{
    AtomicUsize,
    Ordering::{Acquire, Release},
};
use core::{ptr, slice};
use kernel::prelude::*;

pub(crate) const SELECT: &CStr = c"tracing_set_clock";
pub(crate) const SET_CLOCK: &CStr = c"ring_buffer_set_clock";
pub(crate) const NORMALIZE: &CStr = c"ring_buffer_normalize_time_stamp";
pub(crate) const ENABLE: &CStr = c"ring_buffer_record_enable";
pub(crate) const FREE: &CStr = c"ring_buffer_free";
pub(crate) const SHOW: &CStr = c"tracing_clock_show";

/// The hooks. They run in the calling task, and only `prepare` may sleep or lock.
///
/// # Safety
///
/// The kernel runs the module's code on the strength of these answers. So a `Selection` must keep
/// the module loaded, as must a buffer that was given a clock, and `skips_set_clock` and
/// `must_prepare` may answer `true` only between `select` and `selected` in the same task.
pub(crate) unsafe trait Ftrace {
    /// What `select` tells `selected`.
    type Selection;

    /// An instance is to get the clock `name`. To take the call over, return the name of one of the
    /// kernel's clocks.
    fn select(instance: usize, name: &[u8]) -> Option<(&'static CStr, Self::Selection)>;
    /// The call that `select` took over returns. `false` makes it fail.
    fn selected(selection: Self::Selection) -> bool;

    /// `buffer` is to get another clock, while it may still be recording. `true` skips the call.
    fn skips_set_clock(buffer: usize) -> bool;
    /// `buffer` is being emptied, and has no writer. It gets a clock that is returned, and keeps it
    /// until it is freed or gets another. `skips_set_clock` is asked about this call too.
    fn set_clock(buffer: usize) -> Option<&'static Entry>;
    /// `buffer` is being freed.
    fn free(buffer: usize);
    /// `buffer` is being emptied. ftrace notes this CPU's stamp now, and will hide any event with an
    /// earlier one. `true` has it note zero instead, so that it hides nothing.
    fn shows_all(buffer: usize) -> bool;

    /// `buffer` is about to record again. `true` has `prepare` run first. Answer so only once
    /// for each `select`.
    fn must_prepare(buffer: usize) -> bool;
    /// Runs under `trace_types_lock`, while the buffer is empty and records nothing.
    fn prepare();

    /// The first `length` bytes of `text` are an instance's `trace_clock`. Returns the new length.
    fn show(instance: usize, text: &mut [u8], length: usize) -> usize;
}

struct SetClock<F>(PhantomData<F>);

/// `int tracing_set_clock(struct trace_array *tr, const char *clockstr)`
impl<F: Ftrace> Around for SetClock<F> {
    const FUNCTION: &'static CStr = SELECT;
    type Call = F::Selection;

    unsafe fn enter(regs: &mut Regs) -> Option<Self::Call> {
        // SAFETY: The function is about to compare it as a C string itself.
        let name = unsafe { CStr::from_ptr(regs.argument(1)) };
        let (carrier, selection) = F::select(regs.argument::<()>(0).addr(), name.to_bytes())?;
        // SAFETY: It is a C string that lasts for ever.
        unsafe { regs.set_second_argument(carrier.as_ptr().expose_provenance()) };
        Some(selection)
    }

    unsafe fn leave(selection: Self::Call, regs: &mut Regs) {
        if !F::selected(selection) {
            // SAFETY: `tracing_set_clock` returns an `int`.
            unsafe { regs.fail(EINVAL) };
        }
    }
}

struct SetBufferClock<F>(PhantomData<F>);

/// `void ring_buffer_set_clock(struct trace_buffer *buffer, u64 (*clock)(void))`
// SAFETY: `skip` has that signature, and the task's selection holds the module.
unsafe impl<F: Ftrace> Detour for SetBufferClock<F> {
    const FUNCTION: &'static CStr = SET_CLOCK;

    unsafe fn enter(regs: &mut Regs) -> Option<usize> {
        extern "C" fn skip(_: *mut bindings::trace_buffer, _: *const c_void) {}

        let skips = F::skips_set_clock(regs.argument::<()>(0).addr());
        skips.then_some((skip as *const ()).expose_provenance())
    }
}

/// Where the probe on `ring_buffer_set_clock` is, or 0 before there is one.
static SET_CLOCK_ADDRESS: AtomicUsize = AtomicUsize::new(0);

struct Free<F>(PhantomData<F>);

/// `void ring_buffer_free(struct trace_buffer *buffer)`
impl<F: Ftrace> OnEntry for Free<F> {
    const FUNCTION: &'static CStr = FREE;

    unsafe fn enter(regs: &mut Regs) {
        F::free(regs.argument::<()>(0).addr());
    }
}

struct Normalize<F>(PhantomData<F>);

/// `void ring_buffer_normalize_time_stamp(struct trace_buffer *buffer, int cpu, u64 *ts)`
///
/// The function is empty, so `ring_buffer_set_clock` can run in its place. The kernel calls that
/// before it stops the buffer's writers, who would then see the clock leap or go backwards.
// SAFETY: The address is the kernel's own, and `enter` makes the arguments fit it.
unsafe impl<F: Ftrace> Detour for Normalize<F> {
    const FUNCTION: &'static CStr = NORMALIZE;

    unsafe fn enter(regs: &mut Regs) -> Option<usize> {
        // Emptying a buffer takes its `time_start` from here, with interrupts on. The irqsoff and
        // wakeup tracers and the buffer's readers come with interrupts off, and need the true stamp.
        let buffer = regs.argument::<()>(0).addr();
        let empties = buffer != 0 && !regs.irqs_disabled();
        let address = SET_CLOCK_ADDRESS.load(Acquire);
        let entry = (empties && address != 0)
            .then(|| F::set_clock(buffer))
            .flatten();
        if buffer == 0 || (empties && F::shows_all(buffer)) || entry.is_some() {
            // SAFETY: The argument is there for the function to write.
            unsafe { regs.argument::<u64>(2).write(0) };
        }
        let function = entry?.for_ftrace();
        // SAFETY: `ring_buffer_set_clock` runs next, and takes such a function.
        unsafe { regs.set_second_argument(function as usize) };
        Some(address)
    }
}

struct Enable<F>(PhantomData<F>);

/// `void ring_buffer_record_enable(struct trace_buffer *buffer)`
// SAFETY: `prepare_and_enable` has that signature, and the task's selection holds the module.
unsafe impl<F: Ftrace> Detour for Enable<F> {
    const FUNCTION: &'static CStr = ENABLE;

    unsafe fn enter(regs: &mut Regs) -> Option<usize> {
        unsafe extern "C" fn prepare_and_enable<F: Ftrace>(buffer: *mut bindings::trace_buffer) {
            F::prepare();
            // SAFETY: It is the call that this function took the place of.
            unsafe { bindings::ring_buffer_record_enable(buffer) };
        }

        // `tracing_set_clock` comes here from emptying the buffer, in which it has just slept. An
        // interrupt in the same task would come from `tracing_start`, with interrupts off.
        let detour = !regs.irqs_disabled() && F::must_prepare(regs.argument::<()>(0).addr());
        detour.then_some((prepare_and_enable::<F> as *const ()).expose_provenance())
    }
}

struct Show<F>(PhantomData<F>);

/// `int tracing_clock_show(struct seq_file *m, void *v)`
impl<F: Ftrace> Around for Show<F> {
    const FUNCTION: &'static CStr = SHOW;
    type Call = *mut bindings::seq_file;

    unsafe fn enter(regs: &mut Regs) -> Option<Self::Call> {
        Some(regs.argument(0))
    }

    unsafe fn leave(file: Self::Call, _: &mut Regs) {
        // SAFETY: The caller holds the file's lock, and has given it a buffer of `size` bytes. The
        // part past `count` is cleared before a slice covers it.
        unsafe {
            let (buffer, size, count) = ((*file).buf.cast::<u8>(), (*file).size, (*file).count);
            if count < size {
                buffer.add(count).write_bytes(0, size - count);
                let text = slice::from_raw_parts_mut(buffer, size);
                (*file).count = F::show((*file).private.addr(), text, count).min(size);
            }
        }
    }
}

/// The probe behind `set_clock` and `shows_all`, which also serves to test whether kprobes fire.
pub(crate) struct ArmedCheck(Probe);

impl ArmedCheck {
    pub(crate) fn new<F: Ftrace>() -> Result<Self, Useless> {
        Probe::detour::<Normalize<F>>().map(Self)
    }

    /// Whether kprobes fire at this moment. Registering one succeeds even while they do not.
    pub(crate) fn armed(&self) -> bool {
        let mut stamp = 1;
        // SAFETY: The function is empty, and the hook on it writes only to `stamp`.
        unsafe { bindings::ring_buffer_normalize_time_stamp(ptr::null_mut(), 0, &mut stamp) };
        stamp == 0
    }

    pub(crate) fn probes(&self) -> &[Probe] {
        slice::from_ref(&self.0)
    }
}

/// The other hooks that selecting a clock takes.
pub(crate) struct Probes([Probe; 4]);

impl Probes {
    pub(crate) fn new<F: Ftrace>(_: &ArmedCheck) -> Result<Self, Useless> {
        let free = Probe::on_entry::<Free<F>>()?;
        let set_clock = Probe::detour::<SetBufferClock<F>>()?;
        SET_CLOCK_ADDRESS.store(set_clock.address(), Release);
        Ok(Self([
            free,
            set_clock,
            Probe::detour::<Enable<F>>()?,
            Probe::around::<SetClock<F>>()?,
        ]))
    }

    pub(crate) fn probes(&self) -> &[Probe] {
        &self.0
    }
}

/// The probe that adds our clocks' names to `trace_clock`.
pub(crate) struct Names(Probe);

impl Names {
    pub(crate) fn new<F: Ftrace>(_: &Probes) -> Result<Self, Useless> {
        Probe::around::<Show<F>>().map(Self)
    }

    pub(crate) fn probes(&self) -> &[Probe] {
        slice::from_ref(&self.0)
    }
}
