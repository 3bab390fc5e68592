// SPDX-License-Identifier: GPL-2.0

//! The file's operations, and the trace event.

#![allow(unsafe_code)]

use crate::pmuclock_core::regions::{Report, IOCTL_REPORT, IOCTL_VERSION, MAX_NAME, VERSION};
use crate::sys::bindings;
use crate::sys::cpu::{per_cpu, CpuId, PreemptOff};
use crate::sys::module::ModuleRef;
use crate::sys::mutex::Mutex;
use crate::sys::procfs::{Dir, File};
use crate::sys::vmalloc::UserMemory;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::error::from_result;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;

struct State {
    /// The page that programs map.
    memory: UserMemory,
    /// Held while the event is enabled. Unloading would empty every trace buffer, and ftrace takes
    /// no reference of its own.
    module: Option<ModuleRef>,
}

impl State {
    /// Tells programs whether the event is enabled, and returns the reference that was held.
    fn set_enabled(&mut self, module: Option<ModuleRef>) -> Option<ModuleRef> {
        if let Some(word) = self.memory.as_slice::<AtomicU64>().first() {
            word.store(module.is_some().into(), Relaxed);
        }
        core::mem::replace(&mut self.module, module)
    }
}

/// It nests inside `mmap_lock` and the kernel's tracepoint mutex.
static STATE: Mutex<Option<State>> = Mutex::new(c"pmuclock_regions", None);

/// Whether anything records the event. It may sleep.
pub(crate) fn is_enabled() -> bool {
    matches!(&*STATE.lock(), Some(state) if state.module.is_some())
}

per_cpu! {
    static REPORTED: AtomicU64 = AtomicU64::new(0);
}

/// How many beginnings and ends programs have reported since the load.
pub(crate) fn reported() -> u64 {
    CpuId::all().map(|cpu| REPORTED.on(cpu).load(Relaxed)).sum()
}

/// Owns the file and its page.
pub(crate) struct Regions {
    _file: File,
}

impl Regions {
    pub(crate) fn new(dir: Arc<Dir>) -> Result<Self> {
        let operations = &const {
            bindings::proc_ops {
                proc_ioctl: Some(ioctl),
                proc_mmap: Some(mmap),
                ..File::NO_OPERATIONS
            }
        };
        let (memory, module) = (UserMemory::zeroed(size_of::<u64>())?, None);
        // SAFETY: Neither operation uses the open file.
        let _file = unsafe { File::new(dir, c"regions", 0o444, operations) }?;
        *STATE.lock() = Some(State { memory, module });
        Ok(Self { _file })
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        *STATE.lock() = None;
    }
}

extern "C" fn ioctl(_: *mut bindings::file, request: c_uint, address: c_ulong) -> c_long {
    from_result(|| match request {
        IOCTL_VERSION => Ok(VERSION as c_long),
        IOCTL_REPORT => {
            let mut report = Report([0; 1 + MAX_NAME]);
            let from = UserSlice::new(UserPtr::from_addr(address), size_of::<Report>());
            from.reader().read_slice(&mut report.0)?;
            let (begins, name) = report.read().ok_or(EINVAL)?;
            PreemptOff::with(|here| REPORTED.here(here).fetch_add(1, Relaxed));
            // SAFETY: It reads only that many bytes of the name.
            unsafe { bindings::pmuclock_region(begins, name.as_ptr().cast(), name.len() as u32) };
            Ok(0)
        }
        _ => Err(ENOTTY),
    })
}

/// Only procfs calls this.
unsafe extern "C" fn mmap(_: *mut bindings::file, vma: *mut bindings::vm_area_struct) -> c_int {
    from_result(|| {
        // SAFETY: The area is being set up, under its address space's lock.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        area.try_clear_maywrite().map_err(|_| EACCES)?;
        let state = STATE.lock();
        // SAFETY: As above.
        unsafe {
            state
                .as_ref()
                .ok_or(ENODEV)?
                .memory
                .map(vma, (*vma).vm_pgoff)
        }?;
        Ok(0)
    })
}

// The kernel calls these as the event gains its first user and loses its last.

#[no_mangle]
extern "C" fn pmuclock_region_enabled() -> c_int {
    from_result(|| {
        let module = ModuleRef::get().ok_or(ENODEV)?;
        STATE
            .lock()
            .as_mut()
            .ok_or(ENODEV)?
            .set_enabled(Some(module));
        Ok(0)
    })
}

#[no_mangle]
extern "C" fn pmuclock_region_disabled() {
    let module = STATE
        .lock()
        .as_mut()
        .and_then(|state| state.set_enabled(None));
    // Releasing the lock may sleep, which our code may not do once the module is free to go.
    drop(module);
}
