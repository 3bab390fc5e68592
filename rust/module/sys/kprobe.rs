// SPDX-License-Identifier: GPL-2.0

//! Kprobes and kretprobes, for the typed hooks in [`super::ftrace`] and [`super::perf`].
//!
//! A handler never sleeps, and takes no lock: on x86 a breakpoint counts as an NMI.

use super::{arch, bindings};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

/// The registers at a probe.
#[repr(transparent)]
pub(super) struct Regs(bindings::pt_regs);

impl Regs {
    /// On entry, one of the first six arguments.
    pub(super) fn argument<T>(&mut self, n: u32) -> *mut T {
        // SAFETY: The registers are valid.
        ptr::with_exposed_provenance_mut(unsafe {
            bindings::pmuclock_regs_argument(&mut self.0, n)
        })
    }

    /// On entry.
    pub(super) fn set_second_argument(&mut self, value: usize) {
        arch::set_second_argument(&mut self.0, value);
    }

    /// On return.
    pub(super) fn return_value(&mut self) -> usize {
        // SAFETY: The registers are valid.
        unsafe { bindings::pmuclock_regs_return_value(&mut self.0) }
    }

    /// On return from a function that returns an `int`.
    pub(super) fn fail(&mut self, error: Error) {
        // SAFETY: The registers are valid.
        unsafe { bindings::pmuclock_regs_set_return_value(&mut self.0, error.to_errno() as usize) };
    }

    /// Whether the probed code had interrupts off.
    pub(super) fn irqs_disabled(&mut self) -> bool {
        // SAFETY: The registers are valid.
        unsafe { bindings::pmuclock_regs_irqs_disabled(&mut self.0) }
    }
}

/// A hook on entry to a function.
pub(super) trait OnEntry {
    const FUNCTION: &'static CStr;

    /// # Safety
    ///
    /// `regs` must be those on entry to [`Self::FUNCTION`].
    unsafe fn enter(regs: &mut Regs);
}

/// A hook around a function.
pub(super) trait Around {
    const FUNCTION: &'static CStr;

    /// What `enter` tells `leave`. It leaks if the probe goes away in between.
    type Call;

    /// `None` lets the call go unwatched.
    ///
    /// # Safety
    ///
    /// `regs` must be those on entry to [`Self::FUNCTION`].
    unsafe fn enter(regs: &mut Regs) -> Option<Self::Call>;

    /// # Safety
    ///
    /// `regs` must be those on return from the call that gave `call`.
    unsafe fn leave(call: Self::Call, regs: &mut Regs);
}

/// How many tasks may be inside one watched function. Any more go unwatched.
const MAX_CALLS: c_int = 256;

/// # Invariants
///
/// It is registered: whole if `around`, and otherwise only its `kp`.
pub(super) struct Probe {
    raw: KBox<Opaque<bindings::kretprobe>>,
    around: bool,
}

// SAFETY: Any thread may unregister it.
unsafe impl Send for Probe {}
// SAFETY: A shared reference only reads counters.
unsafe impl Sync for Probe {}

impl Probe {
    pub(super) fn on_entry<H: OnEntry>() -> Result<Self> {
        unsafe extern "C" fn enter<H: OnEntry>(
            _: *mut bindings::kprobe,
            regs: *mut bindings::pt_regs,
        ) -> c_int {
            // SAFETY: The probe is on the function's entry, and the registers are ours meanwhile.
            unsafe { H::enter(&mut *regs.cast()) };
            0
        }

        let mut raw = bindings::kretprobe::default();
        raw.kp.pre_handler = Some(enter::<H>);
        Self::register(H::FUNCTION, raw, false)
    }

    pub(super) fn around<H: Around>() -> Result<Self> {
        /// The bytes that follow an instance, which are `data_size` long and aligned for a word.
        fn data<H: Around>(
            instance: *mut bindings::kretprobe_instance,
        ) -> *mut MaybeUninit<H::Call> {
            const { assert!(align_of::<H::Call>() <= align_of::<bindings::kretprobe_instance>()) };
            instance.wrapping_add(1).cast()
        }
        unsafe extern "C" fn enter<H: Around>(
            instance: *mut bindings::kretprobe_instance,
            regs: *mut bindings::pt_regs,
        ) -> c_int {
            // SAFETY: The probe is on the function's entry, and the registers are ours meanwhile.
            let Some(call) = (unsafe { H::enter(&mut *regs.cast()) }) else {
                return 1;
            };
            // SAFETY: The instance is this call's alone.
            unsafe { (*data::<H>(instance)).write(call) };
            0
        }
        unsafe extern "C" fn leave<H: Around>(
            instance: *mut bindings::kretprobe_instance,
            regs: *mut bindings::pt_regs,
        ) -> c_int {
            // SAFETY: The kernel calls this once, and only after `enter` wrote and returned zero.
            unsafe { H::leave((*data::<H>(instance)).assume_init_read(), &mut *regs.cast()) };
            0
        }

        let raw = bindings::kretprobe {
            entry_handler: Some(enter::<H>),
            handler: Some(leave::<H>),
            maxactive: MAX_CALLS,
            data_size: size_of::<H::Call>(),
            ..Default::default()
        };
        Self::register(H::FUNCTION, raw, true)
    }

    fn register(
        function: &'static CStr,
        mut raw: bindings::kretprobe,
        around: bool,
    ) -> Result<Self> {
        raw.kp.symbol_name = function.as_ptr().cast();
        let raw = KBox::new(Opaque::new(raw), GFP_KERNEL)?;
        // SAFETY: The structure stays where it is until `drop` has unregistered it.
        to_result(unsafe {
            if around {
                bindings::register_kretprobe(raw.get())
            } else {
                bindings::register_kprobe(&raw mut (*raw.get()).kp)
            }
        })
        .inspect_err(|error| {
            let function = function.to_str().unwrap_or_default();
            pr_err!("not loading: cannot probe {function}: {error:?} (if memory is not short, this kernel is unsupported)\n")
        })?;
        Ok(Self { raw, around })
    }

    /// How many calls it could not handle.
    pub(super) fn missed(&self) -> usize {
        let raw = self.raw.get();
        // SAFETY: Both are plain counters in a structure that we own.
        unsafe {
            let returns = (&raw const (*raw).nmissed).read_volatile() as u32;
            (&raw const (*raw).kp.nmissed)
                .read_volatile()
                .saturating_add(returns as usize)
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Both wait for running handlers.
        unsafe {
            if self.around {
                bindings::unregister_kretprobe(self.raw.get());
            } else {
                bindings::unregister_kprobe(&raw mut (*self.raw.get()).kp);
            }
        }
    }
}
