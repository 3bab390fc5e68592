// SPDX-License-Identifier: GPL-2.0

//! The memory of the user page, and the file through which programs map it.

use super::cpu::Pinned;
use super::module::ModuleRef;
use super::procfs::{Dir, File};
use super::rcu::RcuCell;
use super::{bindings, posix_clock};
use crate::pmuclock_core::user::{Header, Slot, IOCTL_GRANT, SLOT_BYTES};
use core::ffi::CStr;
use core::ptr::{self, NonNull};
use core::sync::atomic::{
    AtomicPtr,
    Ordering::{AcqRel, Acquire},
};
use kernel::error::{from_result, to_result};
use kernel::prelude::*;
use kernel::sync::Arc;

/// # Invariants
///
/// The pointer is from `vmalloc_user`, to a header and a slot for each of `nr_cpu_ids`.
pub(crate) struct Memory(NonNull<Header>);

// SAFETY: Any thread may free it.
unsafe impl Send for Memory {}
// SAFETY: The header never changes, and slots are atomics.
unsafe impl Sync for Memory {}

impl Memory {
    fn new() -> Result<Self> {
        let slots = kernel::cpu::nr_cpu_ids();
        // SAFETY: It has no preconditions.
        let memory = unsafe { bindings::pmuclock_vmalloc_user((slots as usize + 1) * SLOT_BYTES) };
        let header = NonNull::new(memory).ok_or(ENOMEM)?.cast::<Header>();
        let fields = Header::new(slots);
        // SAFETY: It is ours, zeroed and page-aligned. Programs see the padding, so that is left.
        unsafe {
            let header = &mut *header.as_ptr();
            (header.magic, header.version) = (fields.magic, fields.version);
            (header.slots, header.slot_bytes) = (fields.slots, fields.slot_bytes);
        }
        Ok(Self(header))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: By the invariant. A mapping holds its own references to the pages.
        unsafe { bindings::vfree(self.0.as_ptr().cast()) };
    }
}

static PUBLISHED: RcuCell<Arc<Memory>> = RcuCell::new();

/// This CPU's slot, while there is a [`Page`].
#[inline(always)]
pub(crate) fn slot(here: &Pinned) -> Option<&Slot> {
    let first = PUBLISHED.get(here)?.0.cast::<Slot>();
    // SAFETY: By the invariants of `Memory` and `CpuId`. Zeroes are a valid slot.
    Some(unsafe { first.add(1 + here.cpu().number() as usize).as_ref() })
}

/// Lets [`slot`] give slots, all unusable at first, until it is dropped.
pub(crate) struct Page(Arc<Memory>);

impl Page {
    /// There may be one at a time.
    pub(crate) fn new() -> Result<Self> {
        if Self::exists() {
            return Err(EBUSY);
        }
        let memory = Arc::new(Memory::new()?, GFP_KERNEL)?;
        PUBLISHED.set(Some(KBox::new(memory.clone(), GFP_KERNEL)?));
        Ok(Self(memory))
    }

    pub(crate) fn exists() -> bool {
        !PUBLISHED.is_empty()
    }

    pub(crate) fn memory(&self) -> Arc<Memory> {
        self.0.clone()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        PUBLISHED.set(None);
    }
}

/// The right of one open of a [`PageFile`] to be mapped. It is dropped once the file is closed and
/// unmapped, and holds the module until then, which procfs would not.
pub(crate) trait Grant: Send + Sync + Sized {
    /// The caller has shown an open device of this minor number. It may sleep.
    fn new(minor: usize) -> Result<Self>;
    /// What to map. It runs under the caller's `mmap_lock`.
    fn map(&self) -> &Memory;
}

/// A file that anyone may open, and that gives nothing without a [`Grant`].
pub(crate) struct PageFile {
    _file: File,
}

impl PageFile {
    pub(crate) fn new<G: Grant>(dir: Arc<Dir>, name: &CStr) -> Result<Self> {
        let operations = bindings::proc_ops {
            proc_ioctl: Some(ioctl::<G>),
            proc_mmap: Some(mmap::<G>),
            proc_release: Some(release::<G>),
            ..Default::default()
        };
        // SAFETY: They agree on the private data, which starts as null.
        let _file = unsafe { File::new(dir, name, 0o444, operations) }?;
        Ok(Self { _file })
    }
}

// Only procfs calls these, with an open file.

/// The module is let go of last.
type State<G> = (G, ModuleRef);

/// The file's private data: null, or from a `KBox` that lasts until `release`.
///
/// # Safety
///
/// `file` must be an open [`PageFile`] of `G`, and outlive the result.
unsafe fn state<'a, G>(file: *mut bindings::file) -> &'a AtomicPtr<State<G>> {
    // SAFETY: By the caller's promise, and nothing else uses the field.
    unsafe { AtomicPtr::from_ptr((&raw mut (*file).private_data).cast()) }
}

unsafe extern "C" fn ioctl<G: Grant>(
    file: *mut bindings::file,
    request: c_uint,
    descriptor: c_ulong,
) -> c_long {
    from_result(|| {
        if request != IOCTL_GRANT {
            return Err(ENOTTY);
        }
        let mut minor = None;
        posix_clock::with_open_descriptor(descriptor as u32, |found| minor = Some(found));
        let minor = minor.ok_or(EBADF)?;
        let module = ModuleRef::get().ok_or(ENODEV)?;
        let new = KBox::into_raw(KBox::new((G::new(minor)?, module), GFP_KERNEL)?);
        // SAFETY: The caller holds the file.
        let state = unsafe { state::<G>(file) };
        if state
            .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire)
            .is_err()
        {
            // SAFETY: It was made above, and not stored.
            drop(unsafe { KBox::from_raw(new) });
            return Err(EBUSY);
        }
        Ok(0)
    })
}

unsafe extern "C" fn mmap<G: Grant>(
    file: *mut bindings::file,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: The caller holds the file, and with it the state.
        let (grant, _) = unsafe { state::<G>(file).load(Acquire).as_ref() }.ok_or(EACCES)?;
        // SAFETY: The area is being set up, under its address space's lock.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        area.try_clear_maywrite().map_err(|_| EACCES)?;
        // SAFETY: The memory is from `vmalloc_user`, and the call checks the area against its size.
        to_result(unsafe {
            bindings::remap_vmalloc_range(vma, grant.map().0.as_ptr().cast(), (*vma).vm_pgoff)
        })?;
        Ok(0)
    })
}

unsafe extern "C" fn release<G: Grant>(
    _: *mut bindings::inode,
    file: *mut bindings::file,
) -> c_int {
    // SAFETY: The file is still there.
    let state = unsafe { state::<G>(file) }.swap(ptr::null_mut(), Acquire);
    if !state.is_null() {
        // SAFETY: It came from `ioctl`, and the swap gave it to us alone.
        drop(KBox::into_inner(unsafe { KBox::from_raw(state) }));
    }
    0
}
