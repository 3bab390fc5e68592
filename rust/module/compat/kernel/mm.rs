// SPDX-License-Identifier: GPL-2.0

//! Memory management.

/// Areas of a process's address space.
pub mod virt {
    use crate::bindings;
    use crate::error::{code::EINVAL, Result};
    use crate::types::Opaque;

    /// An area that is being set up.
    ///
    /// # Invariants
    ///
    /// Nothing else uses the area yet, and its address space is locked for writing.
    #[repr(transparent)]
    pub struct VmaNew(Opaque<bindings::vm_area_struct>);

    impl VmaNew {
        /// # Safety
        ///
        /// The invariants must hold of `area` for as long as the result is used.
        pub unsafe fn from_raw<'a>(area: *const bindings::vm_area_struct) -> &'a Self {
            // SAFETY: By the caller's promise, and the type is transparent.
            unsafe { &*area.cast() }
        }

        /// Its first address.
        pub fn start(&self) -> usize {
            // SAFETY: By the invariant.
            unsafe { bindings::stand_in_vma_start(self.0.get()) }
        }

        /// The address after its last.
        pub fn end(&self) -> usize {
            // SAFETY: By the invariant.
            unsafe { bindings::stand_in_vma_end(self.0.get()) }
        }

        fn set(&self, flag: u32) {
            // SAFETY: By the invariant. Each flag that this file sets only restricts the area.
            unsafe { bindings::stand_in_vma_set(self.0.get(), flag as usize) };
        }

        fn forbid(&self, right: u32, may_gain_it: u32) -> Result {
            // SAFETY: By the invariant.
            if unsafe { bindings::stand_in_vma_flags(self.0.get()) } & right as usize != 0 {
                return Err(EINVAL);
            }
            // SAFETY: By the invariant, and the area does not have the right that it loses.
            unsafe { bindings::stand_in_vma_clear(self.0.get(), may_gain_it as usize) };
            Ok(())
        }

        /// Marks it as a device's memory.
        pub fn set_io(&self) {
            self.set(bindings::STAND_IN_VM_IO);
        }

        /// Keeps `mremap` from growing it.
        pub fn set_dontexpand(&self) {
            self.set(bindings::STAND_IN_VM_DONTEXPAND);
        }

        /// Leaves it out of core dumps.
        pub fn set_dontdump(&self) {
            self.set(bindings::STAND_IN_VM_DONTDUMP);
        }

        /// Leaves it out of a forked child.
        pub fn set_dontcopy(&self) {
            self.set(bindings::STAND_IN_VM_DONTCOPY);
        }

        /// Keeps it from ever becoming writable. Fails if it is so already.
        pub fn try_clear_maywrite(&self) -> Result {
            self.forbid(bindings::STAND_IN_VM_WRITE, bindings::STAND_IN_VM_MAYWRITE)
        }

        /// Keeps it from ever becoming executable. Fails if it is so already.
        pub fn try_clear_mayexec(&self) -> Result {
            self.forbid(bindings::STAND_IN_VM_EXEC, bindings::STAND_IN_VM_MAYEXEC)
        }
    }
}
