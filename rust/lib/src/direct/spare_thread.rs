// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running a few system calls in a thread of their own, even from a signal handler, where
//! `pthread_create` must not be called.

use crate::direct::{mapping::Mapping, permit::has_exited};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Acquire};
use std::{mem, ptr};

const STACK_BYTES: usize = 64 << 10;
const PTHREAD_CANCEL_DISABLE: c_int = 1;
const FLAGS: c_int = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_CHILD_CLEARTID;
/// A thread that has exited may wait for a CPU before it leaves the process, and a debugger may keep it
/// there for as long as it likes. So it is given half a second, in naps.
const NAPS: usize = 5000;
const NAP: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 100_000,
};

extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Gives `None` if the process may have no more threads. `work` borrows this thread's `errno` and
/// the rest of its thread-local storage, so it must do no more than a signal handler may.
pub(crate) fn run<T>(work: fn() -> T) -> Option<T> {
    extern "C" fn start<T>(job: *mut c_void) -> c_int {
        // SAFETY: It is the variable below, which its owner leaves alone until this thread has exited.
        let (work, result) = unsafe { &mut *job.cast::<(fn() -> T, Option<T>)>() };
        *result = Some(work());
        0
    }

    let stack = Mapping::wiped_on_fork(STACK_BYTES).ok()?;
    let top = stack.as_ptr::<u8>().wrapping_add(STACK_BYTES).cast_mut();
    let (mut job, is_running) = ((work, None::<T>), AtomicI32::new(1));
    // SAFETY: The thread has a stack of its own, runs no handler and cannot be cancelled. This one
    // only waits until the kernel clears `is_running`, which it does once that stack is free.
    unsafe {
        let errno = *libc::__errno_location();
        let (mut all, mut signals, mut cancel) = (mem::zeroed(), mem::zeroed(), 0);
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut signals);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel);

        let (none, word) = (ptr::null_mut::<c_void>(), is_running.as_ptr());
        let thread = libc::clone(
            start::<T>,
            top.cast(),
            FLAGS,
            (&raw mut job).cast(),
            none,
            none,
            word,
        );
        if thread > 0 {
            while is_running.load(Acquire) != 0 {
                libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, 1, none);
            }
            // Some calls, such as `unshare`, are refused for as long as it is still in the process.
            for _ in (0..NAPS).take_while(|_| !has_exited(thread as u64)) {
                libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, 0, &NAP);
            }
        }

        pthread_setcancelstate(cancel, &mut cancel);
        libc::pthread_sigmask(libc::SIG_SETMASK, &signals, ptr::null_mut());
        *libc::__errno_location() = errno;
    }
    job.1
}
