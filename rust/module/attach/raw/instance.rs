// SPDX-License-Identifier: GPL-2.0

//! Using a trace instance of our own through tracefs, which is the only way to its clock.

use crate::sys::{bindings, random};
use core::ptr;
use kernel::error::{from_err_ptr, from_result, to_result};
use kernel::prelude::*;

/// How long someone who has opened a file of the instance may delay its removal.
const PATIENCE_MS: u32 = 2000;
const RETRY_MS: u32 = 20;

/// The mount at `/sys/kernel/tracing`. Mounting another would apply tracefs's options anew.
///
/// # Invariants
///
/// We hold a reference to the path, which is in tracefs.
struct Tracefs(bindings::path);

impl Tracefs {
    fn find() -> Result<Self> {
        let mut path = bindings::path::default();
        let name = c"/sys/kernel/tracing".as_ptr().cast();
        // SAFETY: The name is a C string, and the path is there to be filled.
        to_result(unsafe { bindings::kern_path(name, 0, &mut path) })?;
        let this = Self(path);
        // SAFETY: The reference holds the mount, and with it the file system.
        let magic = unsafe { (*(*this.0.mnt).mnt_sb).s_magic };
        (magic == bindings::TRACEFS_MAGIC as usize)
            .then_some(this)
            .ok_or(ENOENT)
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::path_put(&self.0) };
    }
}

/// The C string of `parts`, one after another.
fn join(parts: &[&[u8]]) -> Result<KVec<u8>> {
    let mut text = KVec::new();
    for part in parts {
        text.extend_from_slice(part, GFP_KERNEL)?;
    }
    text.push(0, GFP_KERNEL)?;
    Ok(text)
}

/// Writes the empty name to an instance's `trace_clock`, and has the file's text made. Neither
/// needs a process's memory.
///
/// # Safety
///
/// The caller must be a kernel thread, and `name` the C string of such a file.
unsafe fn write_and_read(tracefs: &Tracefs, name: &[u8]) -> Result {
    // SAFETY: By the caller's promise and the invariant.
    let file = from_err_ptr(unsafe {
        bindings::file_open_root(&tracefs.0, name.as_ptr(), bindings::O_RDWR as c_int, 0)
    })?;
    // SAFETY: The file is ours, and open for writing. A write of no bytes reads no memory. A kernel
    // thread that holds no lock may close a file at once.
    unsafe {
        let write = (*(*file).f_op).write;
        let written = write.map(|write| write(file, ptr::null(), 0, &mut 0));
        bindings::vfs_llseek(file, 1, bindings::SEEK_SET as c_int);
        bindings::__fput_sync(file);
        written.map(drop).ok_or(EINVAL)
    }
}

/// Removes an instance, and returns whether it could.
///
/// # Safety
///
/// The caller must give up a reference to `instance`.
unsafe fn remove(instance: *mut bindings::trace_array) -> bool {
    // SAFETY: By the caller's promise.
    unsafe { bindings::trace_array_put(instance) };
    for _ in 0..PATIENCE_MS / RETRY_MS {
        // SAFETY: It looks for the instance among those that exist before it touches it.
        match to_result(unsafe { bindings::trace_array_destroy(instance) }) {
            // SAFETY: It only sleeps.
            Err(error) if error == EBUSY => unsafe { bindings::msleep(RETRY_MS) },
            result => return result.is_ok(),
        }
    }
    false
}

/// Makes an instance, writes the empty name to its `trace_clock`, reads that file, and removes the
/// instance. Returns whether that last step was ours: someone else may have held it or removed it.
///
/// A kernel thread does this, whatever the loader's own rights, and it calls `begin` first.
pub(crate) fn use_clock_file(begin: fn()) -> Result<bool> {
    unsafe extern "C" fn work(job: *mut c_void) -> c_long {
        // SAFETY: It is the pair below, whose owner waits.
        let (tracefs, begin) = unsafe { &*job.cast::<(Tracefs, fn())>() };
        begin();
        from_result(|| {
            // An instance of the same name would be somebody's own.
            let unique = random::u64().to_ne_bytes().map(|byte| b'a' + byte % 26);
            let name = join(&[b"pmuclock-probes-", &unique])?;
            let file = join(&[b"instances/pmuclock-probes-", &unique, b"/trace_clock"])?;
            // SAFETY: The name is a C string, which is copied.
            let instance = unsafe { bindings::pmuclock_bare_trace_array(name.as_ptr()) };
            if instance.is_null() {
                return Err(ENOSPC);
            }
            // SAFETY: This is a kernel thread, and the file is the instance's. The reference came
            // with the instance.
            let (used, removed) = unsafe { (write_and_read(tracefs, &file), remove(instance)) };
            used.map(|()| removed.into())
        })
    }

    let mut job = (Tracefs::find()?, begin);
    // SAFETY: `job` outlives the call, which waits.
    let result = unsafe { bindings::pmuclock_work_on_cpu(Some(work), (&raw mut job).cast()) };
    to_result(result as c_int).map(|()| result != 0)
}
