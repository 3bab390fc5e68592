// SPDX-License-Identifier: GPL-2.0

//! Typed hooks on the functions through which ftrace selects, shows and drops a clock.
//!
//! `kernel/trace/`'s structures are private, so instances and buffers are mere identities here.

use super::bindings;
use super::kprobe::{Around, OnEntry, Probe, Regs};
use super::source::Entry;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::{ptr, slice};
use kernel::prelude::*;

/// The hooks. They run in the calling task, but may not sleep or lock.
pub(crate) trait Ftrace {
    /// What `select` tells `selected`.
    type Selection;

    /// An instance is to get the clock `name`. To take the call over, return the name of one of the
    /// kernel's clocks, and a value that keeps the module loaded.
    fn select(instance: usize, name: &[u8]) -> Option<(&'static CStr, Self::Selection)>;
    /// The call that `select` took over returns. `false` makes it fail.
    fn selected(selection: Self::Selection) -> bool;

    /// `buffer` is to get another clock. A clock that is returned replaces the kernel's choice, and
    /// the module must stay loaded until the next `set_clock` or `free` of that buffer.
    fn set_clock(buffer: usize) -> Option<&'static Entry>;
    /// `buffer` is being freed.
    fn free(buffer: usize);
    /// `buffer` is being emptied. `true` makes it hide none of the events to come, where it would
    /// hide those stamped before this CPU's present.
    fn shows_all(buffer: usize) -> bool;

    /// The first `length` bytes of `text` are an instance's `trace_clock`. Returns the new length.
    fn show(instance: usize, text: &mut [u8], length: usize) -> usize;
}

struct SetClock<F>(PhantomData<F>);

/// `int tracing_set_clock(struct trace_array *tr, const char *clockstr)`
impl<F: Ftrace> Around for SetClock<F> {
    const FUNCTION: &'static CStr = c"tracing_set_clock";
    type Call = F::Selection;

    unsafe fn enter(regs: &mut Regs) -> Option<Self::Call> {
        // SAFETY: The function is about to compare it as a C string itself.
        let name = unsafe { CStr::from_ptr(regs.argument(1)) };
        let (carrier, selection) = F::select(regs.argument::<()>(0).addr(), name.to_bytes())?;
        regs.set_second_argument(carrier.as_ptr().expose_provenance());
        Some(selection)
    }

    unsafe fn leave(selection: Self::Call, regs: &mut Regs) {
        if !F::selected(selection) {
            regs.fail(EINVAL);
        }
    }
}

struct SetBufferClock<F>(PhantomData<F>);

/// `void ring_buffer_set_clock(struct trace_buffer *buffer, u64 (*clock)(void))`
impl<F: Ftrace> OnEntry for SetBufferClock<F> {
    const FUNCTION: &'static CStr = c"ring_buffer_set_clock";

    unsafe fn enter(regs: &mut Regs) {
        if let Some(entry) = F::set_clock(regs.argument::<()>(0).addr()) {
            regs.set_second_argument(entry.ftrace as usize);
        }
    }
}

static FREE_FIRED: AtomicBool = AtomicBool::new(false);

struct Free<F>(PhantomData<F>);

/// `void ring_buffer_free(struct trace_buffer *buffer)`
impl<F: Ftrace> OnEntry for Free<F> {
    const FUNCTION: &'static CStr = c"ring_buffer_free";

    unsafe fn enter(regs: &mut Regs) {
        FREE_FIRED.store(true, Relaxed);
        F::free(regs.argument::<()>(0).addr());
    }
}

struct Normalize<F>(PhantomData<F>);

/// `void ring_buffer_normalize_time_stamp(struct trace_buffer *buffer, int cpu, u64 *ts)`
impl<F: Ftrace> OnEntry for Normalize<F> {
    const FUNCTION: &'static CStr = c"ring_buffer_normalize_time_stamp";

    unsafe fn enter(regs: &mut Regs) {
        // Emptying a buffer takes its `time_start` from here, with interrupts on. The irqsoff and
        // wakeup tracers and the buffer's readers come with interrupts off, and need the true stamp.
        let buffer = regs.argument::<()>(0).addr();
        if buffer == 0 || (!regs.irqs_disabled() && F::shows_all(buffer)) {
            // SAFETY: The argument is there for the function to write.
            unsafe { regs.argument::<u64>(2).write(0) };
        }
    }
}

struct Show<F>(PhantomData<F>);

/// `int tracing_clock_show(struct seq_file *m, void *v)`
impl<F: Ftrace> Around for Show<F> {
    const FUNCTION: &'static CStr = c"tracing_clock_show";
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

/// The hooks, in place.
pub(crate) struct Probes([Probe; 5]);

impl Probes {
    pub(crate) fn new<F: Ftrace>() -> Result<Self> {
        Ok(Self([
            Probe::on_entry::<Free<F>>()?,
            Probe::on_entry::<SetBufferClock<F>>()?,
            Probe::on_entry::<Normalize<F>>()?,
            Probe::around::<SetClock<F>>()?,
            Probe::around::<Show<F>>()?,
        ]))
    }

    /// Whether kprobes fire at this moment. Registering one succeeds even while they do not.
    pub(crate) fn armed(&self) -> bool {
        let mut stamp = 1;
        // SAFETY: The function is empty, and the hook on it writes only to `stamp`.
        unsafe { bindings::ring_buffer_normalize_time_stamp(ptr::null_mut(), 0, &mut stamp) };
        stamp == 0
    }

    /// Frees a buffer of its own, and tells whether the hook saw that.
    pub(crate) fn see_a_free(&self) -> Result<bool> {
        // SAFETY: It has no preconditions.
        let buffer = unsafe { bindings::pmuclock_ring_buffer_alloc() };
        if buffer.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The buffer is ours.
        unsafe { bindings::ring_buffer_free(buffer) };
        Ok(FREE_FIRED.load(Relaxed))
    }

    pub(crate) fn missed(&self) -> usize {
        self.0
            .iter()
            .map(Probe::missed)
            .fold(0, usize::saturating_add)
    }
}
