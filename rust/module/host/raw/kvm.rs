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
pub(crate) struct Vcpu {
    pub(super) raw: *mut bindings::kvm_vcpu,
    pub(crate) offset: u64,
    pub(crate) ratio: u64,
}

/// The address of the vCPU that the current task has loaded. It may be that of no vCPU at all, until
/// a tracepoint's argument confirms it.
#[inline(always)]
pub(super) fn loaded() -> Option<*mut bindings::kvm_vcpu> {
    // SAFETY: It reads only a field of the current task, which no other task writes.
    NonNull::new(unsafe { bindings::pmuclock_loaded_vcpu() }).map(NonNull::as_ptr)
}

impl Vcpu {
    pub(crate) fn scaling(&self) -> Scaling {
        Scaling {
            offset: self.offset,
            ratio: self.ratio,
            ratio_bits: arch::ratio_bits(),
        }
    }

    /// Tells its VM from every other that exists.
    #[inline(always)]
    pub(crate) fn vm(&self) -> usize {
        // SAFETY: The tracepoint's caller is running the vCPU.
        unsafe { (*self.raw).kvm }.addr()
    }

    /// The address space of its VMM.
    #[inline(always)]
    pub(crate) fn mm(&self) -> usize {
        // SAFETY: The tracepoint's caller is running the vCPU, which holds its VM.
        unsafe { (*(*self.raw).kvm).mm }.addr()
    }

    /// Counts the VM's vCPUs from zero, in order of creation.
    #[inline(always)]
    pub(crate) fn index(&self) -> usize {
        // SAFETY: The tracepoint's caller is running the vCPU.
        unsafe { (*self.raw).vcpu_idx as usize }
    }

    /// What [`crate::sys::cpu::hardware_id`] gives inside it.
    pub(crate) fn id(&self) -> u64 {
        // SAFETY: The tracepoint's caller is running the vCPU.
        unsafe { arch::id(self.raw) }
    }

    /// Whether [`Self::scaling`] is what its kernel sees. A confidential guest hides that.
    pub(crate) fn is_transparent(&self) -> bool {
        // SAFETY: The tracepoint's caller is running the vCPU.
        unsafe { arch::is_transparent(self.raw) }
    }
}

pub(crate) trait Kvm {
    /// Runs with interrupts off, before any change to the vCPU's counter takes effect, and again
    /// whenever its thread has been off the CPU.
    fn entering(here: &PreemptOff, vcpu: &Vcpu);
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

// SAFETY: These are the pair of a blocking chain. They also report each module that is loaded, as
// coming and as going.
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
