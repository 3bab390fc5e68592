// SPDX-License-Identifier: GPL-2.0

//! Trying ftrace's probes at the load, as a user would.
//!
//! A probe can be in place and never fire, because the compiler inlined its function or split it.
//! So one task makes a trace instance, writes and reads its `trace_clock`, and removes it. For that
//! task the hooks only note that they fired, with the arguments that they should have had.

use super::ftrace::{Ftrace, ENABLE, FREE, NORMALIZE, SELECT, SET_CLOCK, SHOW};
use super::instance;
use crate::sys::task;
use crate::sys::trace_clock::Entry;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;

/// The functions that must be seen. Without one, those after it may not be.
const FUNCTIONS: [&CStr; 6] = [SELECT, SET_CLOCK, NORMALIZE, ENABLE, FREE, SHOW];

static TASK: AtomicUsize = AtomicUsize::new(0);
static INSTANCE: AtomicUsize = AtomicUsize::new(0);
static BUFFER: AtomicUsize = AtomicUsize::new(0);
/// A bit for each of [`FUNCTIONS`].
static SEEN: AtomicU8 = AtomicU8::new(0);

/// Gives the first function whose probe did not do its part. An error means that nothing was tried.
pub(crate) fn run() -> Result<Option<&'static CStr>> {
    let result = instance::use_clock_file(|| TASK.store(task::current_id(), Relaxed));
    TASK.store(0, Relaxed);
    let removed = result?;
    if !removed {
        see(FREE);
    }
    let first_unseen = SEEN.load(Relaxed).trailing_ones();
    Ok(FUNCTIONS.get(first_unseen as usize).copied())
}

fn is_on_trial() -> bool {
    TASK.load(Relaxed) == task::current_id()
}

fn see(function: &CStr) {
    if let Some(bit) = FUNCTIONS.iter().position(|&known| known == function) {
        SEEN.fetch_or(1 << bit, Relaxed);
    }
}

fn is_its_buffer(buffer: usize) -> bool {
    is_on_trial() && buffer != 0 && buffer == BUFFER.load(Relaxed)
}

/// The hooks of `F`, for every task but the one that tries the probes.
pub(crate) struct WithTrial<F>(PhantomData<F>);

// SAFETY: Its own answers come only in the task that [`run`] waits for, while the module loads.
unsafe impl<F: Ftrace> Ftrace for WithTrial<F> {
    type Selection = Option<F::Selection>;

    fn select(instance: usize, name: &[u8]) -> Option<(&'static CStr, Self::Selection)> {
        if is_on_trial() {
            INSTANCE.store(instance, Relaxed);
            return name.is_empty().then_some((c"counter", None));
        }
        F::select(instance, name).map(|(carrier, selection)| (carrier, Some(selection)))
    }

    fn selected(selection: Self::Selection) -> bool {
        let Some(selection) = selection else {
            see(SELECT);
            return true;
        };
        F::selected(selection)
    }

    fn skips_set_clock(buffer: usize) -> bool {
        // The second is the snapshot's.
        if is_on_trial() && BUFFER.load(Relaxed) == 0 {
            BUFFER.store(buffer, Relaxed);
            see(SET_CLOCK);
        }
        F::skips_set_clock(buffer)
    }

    fn set_clock(buffer: usize) -> Option<&'static Entry> {
        F::set_clock(buffer)
    }

    fn free(buffer: usize) {
        if is_its_buffer(buffer) {
            see(FREE);
        }
        F::free(buffer);
    }

    fn shows_all(buffer: usize) -> bool {
        if is_its_buffer(buffer) {
            see(NORMALIZE);
        }
        F::shows_all(buffer)
    }

    fn must_prepare(buffer: usize) -> bool {
        static ASKED: AtomicU8 = AtomicU8::new(0);
        match is_its_buffer(buffer) {
            true => ASKED.swap(1, Relaxed) == 0,
            false => F::must_prepare(buffer),
        }
    }

    fn prepare() {
        match is_on_trial() {
            true => see(ENABLE),
            false => F::prepare(),
        }
    }

    fn show(instance: usize, text: &mut [u8], length: usize) -> usize {
        if is_on_trial() && instance == INSTANCE.load(Relaxed) {
            let mut words = text.split(u8::is_ascii_whitespace);
            if words.any(|word| word == b"[counter]") {
                see(SHOW);
            }
        }
        F::show(instance, text, length)
    }
}
