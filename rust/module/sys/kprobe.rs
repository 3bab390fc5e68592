// SPDX-License-Identifier: GPL-2.0

//! Kprobes and kretprobes.
//!
//! A handler never sleeps, and takes no lock: on x86 a breakpoint counts as an NMI.

use super::{arch, bindings};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr;
use kernel::error::to_result;
use kernel::fmt;
use kernel::prelude::*;
use kernel::types::Opaque;

/// The registers at a probe.
#[repr(transparent)]
pub(crate) struct Regs(bindings::pt_regs);

impl Regs {
    /// On entry, one of the first six arguments.
    pub(crate) fn argument<T>(&mut self, n: u32) -> *mut T {
        // SAFETY: The registers are valid.
        ptr::with_exposed_provenance_mut(unsafe {
            bindings::pmuclock_regs_argument(&mut self.0, n)
        })
    }

    /// # Safety
    ///
    /// These must be the registers on entry to a function for which `value` is a valid argument.
    pub(crate) unsafe fn set_second_argument(&mut self, value: usize) {
        arch::set_second_argument(&mut self.0, value);
    }

    /// On return from the function, its result.
    pub(crate) fn return_value(&mut self) -> usize {
        // SAFETY: The registers are valid.
        unsafe { bindings::pmuclock_regs_return_value(&mut self.0) }
    }

    /// # Safety
    ///
    /// These must be the registers on return from a function that returns an `int`.
    pub(crate) unsafe fn fail(&mut self, error: Error) {
        // SAFETY: The registers are valid.
        unsafe { bindings::pmuclock_regs_set_return_value(&mut self.0, error.to_errno() as usize) };
    }

    /// Whether the probed code had interrupts off.
    pub(crate) fn irqs_disabled(&mut self) -> bool {
        // SAFETY: The registers are valid.
        unsafe { bindings::pmuclock_regs_irqs_disabled(&mut self.0) }
    }
}

/// A hook on entry to a function.
pub(crate) trait OnEntry {
    const FUNCTION: &'static CStr;

    /// # Safety
    ///
    /// `regs` must be those on entry to [`Self::FUNCTION`].
    unsafe fn enter(regs: &mut Regs);
}

/// A hook around a function.
pub(crate) trait Around {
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

/// A hook that can have another function called in the place of the one that it watches. That
/// function runs as the caller's own callee, so it may sleep if the caller may.
///
/// # Safety
///
/// An address that `enter` returns must be that of a function as described there, whose code must
/// stay loaded until it has returned.
pub(crate) unsafe trait Detour {
    const FUNCTION: &'static CStr;

    /// The address of a function that takes the arguments as the hook leaves them and returns what
    /// [`Self::FUNCTION`] does, or `None` to let the call be.
    ///
    /// # Safety
    ///
    /// `regs` must be those on entry to [`Self::FUNCTION`].
    unsafe fn enter(regs: &mut Regs) -> Option<usize>;
}

/// Why a probe is of no use.
#[derive(Clone, Copy)]
pub(crate) enum Useless {
    /// The kernel would not place it.
    Refused(&'static CStr, Error),
    /// The watched function was called, and the probe did not fire.
    Silent(&'static CStr),
}

impl fmt::Display for Useless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(function, _) | Self::Silent(function)) = self;
        let function = function.to_str().unwrap_or_default();
        match self {
            Self::Refused(_, error) => write!(
                f,
                "the kernel has no function {function} that can be probed (error {})",
                -error.to_errno()
            ),
            Self::Silent(_) => write!(
                f,
                "the probe on {function} did not fire at the load, so the kernel has it inlined or split, or kernel.ftrace_enabled was 0"
            ),
        }
    }
}

/// How many tasks may be inside one watched function. Any more go unwatched.
const MAX_CALLS: c_int = 256;

/// # Invariants
///
/// If `around`, the whole kretprobe is registered. Otherwise only its kprobe, `kp`, is.
pub(crate) struct Probe {
    raw: KBox<Opaque<bindings::kretprobe>>,
    around: bool,
}

// SAFETY: Any thread may unregister it.
unsafe impl Send for Probe {}
// SAFETY: A shared reference only reads counters.
unsafe impl Sync for Probe {}

impl Probe {
    pub(crate) fn on_entry<H: OnEntry>() -> Result<Self, Useless> {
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

    pub(crate) fn detour<H: Detour>() -> Result<Self, Useless> {
        unsafe extern "C" fn enter<H: Detour>(
            _: *mut bindings::kprobe,
            regs: *mut bindings::pt_regs,
        ) -> c_int {
            // SAFETY: The probe is on the function's entry, and the registers are ours meanwhile.
            let Some(address) = (unsafe { H::enter(&mut *regs.cast()) }) else {
                return 0;
            };
            // SAFETY: The function has done nothing yet, and the other one takes these
            // arguments. A result of 1 has the kernel resume there.
            unsafe { bindings::pmuclock_instruction_pointer_set(regs, address) };
            1
        }
        /// A post handler keeps the kernel from optimising the probe into a jump, after which it
        /// would ignore our change to the instruction pointer.
        extern "C" fn after(_: *mut bindings::kprobe, _: *mut bindings::pt_regs, _: c_ulong) {}

        let mut raw = bindings::kretprobe::default();
        raw.kp.pre_handler = Some(enter::<H>);
        raw.kp.post_handler = Some(after);
        Self::register(H::FUNCTION, raw, false)
    }

    pub(crate) fn around<H: Around>() -> Result<Self, Useless> {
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
    ) -> Result<Self, Useless> {
        let refused = |error| Useless::Refused(function, error);
        raw.kp.symbol_name = function.as_ptr().cast();
        let raw = KBox::new(Opaque::new(raw), GFP_KERNEL).map_err(|_| refused(ENOMEM))?;
        // SAFETY: The structure stays where it is until `drop` has unregistered it.
        to_result(unsafe {
            if around {
                bindings::register_kretprobe(raw.get())
            } else {
                bindings::register_kprobe(&raw mut (*raw.get()).kp)
            }
        })
        .map_err(refused)?;
        Ok(Self { raw, around })
    }

    /// The probe's address, which is the first instruction that a direct call of its function runs.
    pub(crate) fn address(&self) -> usize {
        // SAFETY: It is registered, and the kernel does not change the field meanwhile.
        unsafe { (*self.raw.get()).kp.addr }.expose_provenance()
    }

    /// How many calls it could not handle.
    pub(crate) fn missed(&self) -> usize {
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
