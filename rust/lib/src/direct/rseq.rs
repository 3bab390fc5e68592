// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Restartable sequences: stretches of code that the kernel abandons if it preempts the thread,
//! moves it or sends it a signal. A thread has one area for them, which glibc registers.

use crate::direct::arch;
use std::num::NonZeroIsize;

/// The place of `cpu_id` in the area. It is negative while the area is not registered.
pub(crate) const CPU_ID: usize = 4;
/// The place of the pointer to the running sequence's descriptor.
pub(crate) const DESCRIPTOR: usize = 8;

/// Every thread's area.
///
/// # Invariants
///
/// It is at this distance from the thread pointer.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Area(NonZeroIsize);

impl Area {
    pub(crate) fn find() -> Option<Self> {
        let (offset, size) = arch::glibc_rseq();
        // SAFETY: Each is null, or a variable that glibc set before any of our code ran.
        let (offset, size) = unsafe { (offset.as_ref()?, size.as_ref()?) };
        NonZeroIsize::new(*offset).filter(|_| *size != 0).map(Self)
    }

    #[inline(always)]
    pub(crate) fn offset(self) -> isize {
        self.0.get()
    }

    pub(crate) fn is_registered(self) -> bool {
        let area = arch::thread_pointer().wrapping_offset(self.offset());
        // SAFETY: By the invariant.
        unsafe { area.add(CPU_ID).cast::<i32>().read_volatile() >= 0 }
    }
}

/// Describes a sequence to the kernel, at label 9. The sequence runs from label 2 to label 3, and
/// the kernel jumps to label 4 to abandon it.
macro_rules! descriptor {
    () => {
        ".pushsection .data.rel.ro.pmuclock_rseq, \"aw\"
         .balign 32
         9: .long 0, 0
         .quad 2f, 3f - 2f, 4f
         .popsection"
    };
}
pub(crate) use descriptor;
