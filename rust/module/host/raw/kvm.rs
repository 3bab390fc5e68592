// SPDX-License-Identifier: GPL-2.0

//! A typed hook on a vCPU's way into its guest, whether KVM is built in, loaded now or loaded later.
//!
//! No installed header declares KVM's tracepoints, so the build cannot check their arguments. Each
//! call therefore compares its argument with the vCPU that the task has loaded before it follows
//! either. On a kernel that passes something else, guests get no time and the host is unharmed.

use super::arch::{self, entry, TRACEPOINT};
use crate::pmuclock_core::line::Scaling;
use crate::sys::bindings;
use crate::sys::cpu::PreemptOff;
use crate::sys::mutex::Mutex;
use crate::sys::notifier::{Link, Notifier, Registration};
use crate::sys::tracepoint::{self, Probe, Synchronize, BEFORE_RECORDERS};
use core::marker::PhantomData;
use core::ptr::NonNull;
use kernel::prelude::*;

/// A vCPU whose counter is set for its next stay in the guest.
///
/// # Invariants
///
/// The current task is running `raw`.
pub(crate) struct Vcpu {
    raw: *mut bindings::kvm_vcpu,
    /// The address of its VM, which tells that from every other that exists.
    pub(crate) vm: usize,
    /// The address space of its VMM.
    pub(crate) mm: usize,
    /// Counts the VM's vCPUs from zero, in order of creation.
    pub(crate) index: usize,
    pub(crate) offset: u64,
    pub(crate) ratio: u64,
}

/// The vCPU that owns the current task's preempt notifier, if `vcpu_load` registered that. Otherwise
/// the address is of no vCPU, so it may be followed only if a tracepoint's argument matches it.
#[inline(always)]
pub(super) fn loaded() -> Option<*mut bindings::kvm_vcpu> {
    #[cfg(CONFIG_PREEMPT_NOTIFIERS)]
    {
        const LINK: usize = core::mem::offset_of!(bindings::kvm_vcpu, preempt_notifier.link);
        // SAFETY: The current task exists, and no other task writes this field.
        let link = unsafe { (*crate::sys::arch::current()).preempt_notifiers.first };
        (!link.is_null()).then(|| link.wrapping_byte_sub(LINK).cast())
    }
    #[cfg(not(CONFIG_PREEMPT_NOTIFIERS))]
    None
}

impl Vcpu {
    /// # Safety
    ///
    /// The current task must be running `raw` for as long as the value exists.
    #[inline(always)]
    unsafe fn new(raw: *mut bindings::kvm_vcpu, offset: u64, ratio: u64) -> Self {
        // SAFETY: By the caller's promise, and a vCPU holds its VM.
        let (kvm, mm, index) = unsafe { ((*raw).kvm, (*(*raw).kvm).mm, (*raw).vcpu_idx) };
        Self {
            raw,
            vm: kvm.addr(),
            mm: mm.addr(),
            index: index as usize,
            offset,
            ratio,
        }
    }

    /// Calls the hooks for `raw`.
    ///
    /// # Safety
    ///
    /// The current task must be running that vCPU, with interrupts off.
    #[inline(always)]
    pub(super) unsafe fn enter<K: Kvm>(raw: *mut bindings::kvm_vcpu, offset: u64, ratio: u64) {
        /// It makes its own `Vcpu`, so that the usual path can keep one in registers.
        #[cold]
        #[inline(never)]
        unsafe fn update<K: Kvm>(raw: *mut bindings::kvm_vcpu, offset: u64, ratio: u64) {
            // SAFETY: By the promise of the caller of `enter`.
            unsafe { K::update(&PreemptOff::new(), &Vcpu::new(raw, offset, ratio)) };
        }

        // SAFETY: By the caller's promise.
        unsafe {
            if K::is_stale(&PreemptOff::new(), &Self::new(raw, offset, ratio)) {
                update::<K>(raw, offset, ratio);
            }
        }
    }

    pub(crate) fn scaling(&self) -> Scaling {
        Scaling {
            offset: self.offset,
            ratio: self.ratio,
            ratio_bits: arch::ratio_bits(),
        }
    }

    /// What [`crate::sys::cpu::hardware_id`] gives inside it.
    pub(crate) fn id(&self) -> u64 {
        // SAFETY: By the invariant.
        unsafe { arch::id(self.raw) }
    }

    /// Whether KVM emulates its reads of the counter.
    pub(crate) fn is_counter_trapped(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { arch::is_counter_trapped(self.offset) }
    }

    /// Whether [`Self::scaling`] is what its kernel sees. A confidential guest hides that.
    pub(crate) fn is_transparent(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { arch::is_transparent(self.raw) }
    }
}

pub(crate) trait Kvm {
    /// Runs with interrupts off, before any change to the vCPU's counter takes effect, and again
    /// whenever its thread has been off the CPU.
    fn is_stale(here: &PreemptOff, vcpu: &Vcpu) -> bool;
    /// Follows at once if that returned true.
    fn update(here: &PreemptOff, vcpu: &Vcpu);
}

/// The probe, while KVM is there.
static PROBE: Mutex<Option<(Probe, Synchronize)>> = Mutex::new(c"pmuclock_kvm", None);

/// # Safety
///
/// `tracepoint` must be KVM's [`TRACEPOINT`], and [`PROBE`] must be emptied before it goes away.
unsafe fn attach<K: Kvm>(tracepoint: NonNull<bindings::tracepoint>) -> Result {
    // SAFETY: By the caller's promise, and `entry` has that tracepoint's signature.
    let probe = unsafe { Probe::new(tracepoint, entry::<K> as *mut c_void, BEFORE_RECORDERS) }?;
    *PROBE.lock() = Some((probe, Synchronize));
    Ok(())
}

struct Modules<K>(PhantomData<K>);

// SAFETY: These register with and unregister from one blocking chain. They also report each module
// that is already loaded, as coming and as going.
unsafe impl<K: Kvm> Notifier for Modules<K> {
    const REGISTER: Link = bindings::register_tracepoint_module_notifier;
    const UNREGISTER: Link = bindings::unregister_tracepoint_module_notifier;

    unsafe fn notify(action: c_ulong, data: *mut c_void) {
        // SAFETY: The chain passes a `tp_module`, and holds its module meanwhile.
        let found = unsafe {
            tracepoint::find_in(
                (*data.cast::<bindings::tp_module>()).mod_,
                c"kvm",
                TRACEPOINT,
            )
        };
        match (found, action as u32) {
            (Some(tracepoint), bindings::MODULE_STATE_COMING) => {
                // SAFETY: It is KVM's, and the arm below runs before it goes away.
                if let Err(error) = unsafe { attach::<K>(tracepoint) } {
                    pr_err!("guests get no time: cannot probe KVM: {error:?} (reload it)\n");
                }
            }
            (Some(_), bindings::MODULE_STATE_GOING) => *PROBE.lock() = None,
            _ => {}
        }
    }
}

/// The hook, in place whenever KVM is. The module has at most one.
pub(crate) struct Hook {
    modules: Option<Registration>,
}

impl Hook {
    pub(crate) fn new<K: Kvm>() -> Result<Self> {
        let modules = match tracepoint::find(TRACEPOINT) {
            // SAFETY: It is the built-in KVM's, which stays.
            Some(tracepoint) => unsafe { attach::<K>(tracepoint) }.map(|()| None)?,
            None => Some(Registration::new::<Modules<K>>()?),
        };
        Ok(Self { modules })
    }

    pub(crate) fn is_attached(&self) -> bool {
        PROBE.lock().is_some()
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.modules = None;
        *PROBE.lock() = None;
    }
}
