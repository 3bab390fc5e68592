// SPDX-License-Identifier: GPL-2.0

//! A file in procfs that gives each open some memory to map, read-only.

use crate::pmuclock_core::page::Block;
use crate::sys::bindings;
use crate::sys::module::ModuleRef;
use crate::sys::procfs::{Dir, File};
use crate::sys::vmalloc::{Atomics, UserMemory};
use core::ffi::CStr;
use kernel::prelude::*;
use kernel::sync::Arc;

// SAFETY: It is an array of atomics.
unsafe impl Atomics for Block {}

/// Zeroed memory that is mapped into one process, and the identity of that process.
///
/// # Invariants
///
/// We hold a reference to `mm`, so no other address space has its address.
pub(crate) struct Shared {
    memory: UserMemory,
    mm: *mut bindings::mm_struct,
}

// SAFETY: Any thread may drop the reference.
unsafe impl Send for Shared {}
// SAFETY: A shared reference gives only the address of `mm`.
unsafe impl Sync for Shared {}

impl Shared {
    #[inline(always)]
    pub(crate) fn blocks(&self) -> &[Block] {
        self.memory.as_slice()
    }

    #[inline(always)]
    pub(crate) fn mm(&self) -> usize {
        self.mm.addr()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::pmuclock_mmdrop(self.mm) };
    }
}

/// One open of the file. It is dropped once the file is closed and unmapped. Until then the module
/// cannot be unloaded, because `open` takes a reference; procfs itself takes none.
pub(crate) trait Open: Send + Sync + Sized + 'static {
    /// The file's size, and the longest mapping.
    const MAX_BYTES: usize;

    fn open() -> Result<Self>;
    /// Runs under the caller's `mmap_lock`. An error undoes the mapping.
    fn mapped(&self, shared: Shared) -> Result;
}

/// Makes the file, with mode 0600.
pub(crate) fn create<O: Open>(dir: Arc<Dir>, name: &CStr) -> Result<File> {
    let operations = &const {
        bindings::proc_ops {
            proc_open: Some(open::<O>),
            proc_mmap: Some(mmap::<O>),
            proc_release: Some(release::<O>),
            ..File::NO_OPERATIONS
        }
    };
    // SAFETY: `open` sets up what the other two use.
    let file = unsafe { File::new(dir, name, 0o600, operations) }?;
    file.set_size(O::MAX_BYTES);
    Ok(file)
}

// Only procfs calls these. From `open` until `release`, the file's private data is a `State`.

/// The order matters: the reference to the module is dropped after `O`.
type State<O> = (O, ModuleRef);

unsafe extern "C" fn open<O: Open>(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
    kernel::error::from_result(|| {
        let module = ModuleRef::get().ok_or(ENODEV)?;
        let state = KBox::<State<O>>::new((O::open()?, module), GFP_KERNEL)?;
        // SAFETY: The file is being opened, so it is ours alone.
        unsafe { (*file).private_data = KBox::into_raw(state).cast() };
        Ok(0)
    })
}

unsafe extern "C" fn release<O: Open>(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
    // SAFETY: It came from `open`, and nothing else uses the file any more.
    let state = unsafe { KBox::from_raw((*file).private_data.cast::<State<O>>()) };
    drop(KBox::into_inner(state));
    0
}

unsafe extern "C" fn mmap<O: Open>(
    file: *mut bindings::file,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    kernel::error::from_result(|| {
        // SAFETY: The area is being set up, under its address space's lock.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        area.try_clear_maywrite().map_err(|_| EACCES)?;
        area.set_dontcopy();
        let bytes = area.end() - area.start();
        // SAFETY: As above.
        let (offset, mm) = unsafe { ((*vma).vm_pgoff, (*vma).vm_mm) };
        if offset != 0 || bytes > O::MAX_BYTES {
            return Err(EINVAL);
        }

        let memory = UserMemory::zeroed(bytes)?;
        // SAFETY: The area is being set up, so its address space is alive. KVM gives a VM with MTE
        // only areas that can hold tags, as this RAM can. Nobody can write to it, or to its tags.
        unsafe {
            bindings::pmuclock_vm_set_mte_allowed(vma);
            memory.map(vma, 0)?;
            bindings::pmuclock_mmgrab(mm);
        }
        let shared = Shared { memory, mm };
        // SAFETY: It came from `open`, and the caller holds the file.
        let (open, _) = unsafe { &*(*file).private_data.cast::<State<O>>() };
        open.mapped(shared).map(|()| 0)
    })
}
