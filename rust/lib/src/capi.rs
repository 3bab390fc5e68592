// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions of `pmuclock.h`, which documents them and what they ask of their callers.

use crate::{region, Clock, Error, Mode, Reading, Region, ThreadClock};
use std::ffi::{c_char, c_int, c_uint, CStr};
use std::mem::MaybeUninit;

const PMUCLOCK_DIRECT: c_int = 0;
const PMUCLOCK_SYSTEM_CALL: c_int = 1;

#[inline(always)]
fn status<T>(result: Result<T, Error>, deliver: impl FnOnce(T)) -> c_int {
    result.map(deliver).map_or_else(|error| -error.0, |()| 0)
}

#[no_mangle]
unsafe extern "C" fn pmuclock_open(
    name: *const c_char,
    flags: c_uint,
    clock: Option<&mut MaybeUninit<Option<Box<Clock>>>>,
) -> c_int {
    let Some(clock) = clock.map(|clock| clock.write(None)) else {
        return -libc::EINVAL;
    };
    let open = match flags as c_int {
        _ if name.is_null() => return -libc::EINVAL,
        0 => Clock::open,
        PMUCLOCK_SYSTEM_CALL => Clock::open_system_call,
        _ => return -libc::EINVAL,
    };
    // SAFETY: The caller passes a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    status(open(&name), |opened| *clock = Some(Box::new(opened)))
}

#[no_mangle]
extern "C" fn pmuclock_close(_: Option<Box<Clock>>) {}

/// What a read can give.
trait Output: Sized {
    fn of(reading: Reading) -> Self;
    fn read_slowly(clock: &Clock) -> Result<Self, Error>;
}

impl Output for u64 {
    fn of(reading: Reading) -> Self {
        reading.value
    }

    fn read_slowly(clock: &Clock) -> Result<Self, Error> {
        clock.read_value_slowly()
    }
}

impl Output for Reading {
    fn of(reading: Reading) -> Self {
        reading
    }

    fn read_slowly(clock: &Clock) -> Result<Self, Error> {
        clock.read_slowly()
    }
}

/// As [`Clock::read`], but each way of reading is a function that ends by jumping to the next. None
/// then pays for the stack frame of another.
#[inline(always)]
fn read<T: Output>(clock: &Clock, output: &mut MaybeUninit<T>) -> c_int {
    #[inline(never)]
    extern "C" fn by_host<T: Output>(clock: &Clock, output: &mut MaybeUninit<T>) -> c_int {
        match clock.read_host() {
            Some(reading) => status(Ok(T::of(reading)), |read| _ = output.write(read)),
            None => slowly(clock, output),
        }
    }

    #[inline(never)]
    extern "C" fn slowly<T: Output>(clock: &Clock, output: &mut MaybeUninit<T>) -> c_int {
        status(T::read_slowly(clock), |read| _ = output.write(read))
    }

    match clock.read_counter() {
        Some(reading) => status(Ok(T::of(reading)), |read| _ = output.write(read)),
        None => by_host(clock, output),
    }
}

#[no_mangle]
extern "C" fn pmuclock_read(clock: &Clock, value: &mut MaybeUninit<u64>) -> c_int {
    read(clock, value)
}

#[no_mangle]
extern "C" fn pmuclock_read_with_cpu(clock: &Clock, reading: &mut MaybeUninit<Reading>) -> c_int {
    read(clock, reading)
}

#[no_mangle]
extern "C" fn pmuclock_mode(clock: &Clock, why: Option<&mut MaybeUninit<*const c_char>>) -> c_int {
    explain(clock.mode(), why)
}

fn explain(mode: Mode, why: Option<&mut MaybeUninit<*const c_char>>) -> c_int {
    let (mode, message) = match mode {
        Mode::Direct => (PMUCLOCK_DIRECT, c"the kernel permits it"),
        Mode::SystemCall(reason) => (PMUCLOCK_SYSTEM_CALL, reason.message()),
    };
    if let Some(why) = why {
        why.write(message.as_ptr());
    }
    mode
}

#[no_mangle]
extern "C" fn pmuclock_jitdump_flag(clock: &Clock) -> u64 {
    clock.jitdump_flag()
}

#[no_mangle]
extern "C" fn pmuclock_thread_open(
    clock: Option<&mut MaybeUninit<Option<Box<ThreadClock>>>>,
) -> c_int {
    let Some(clock) = clock.map(|clock| clock.write(None)) else {
        return -libc::EINVAL;
    };
    status(ThreadClock::open(), |opened| {
        *clock = Some(Box::new(opened))
    })
}

#[no_mangle]
extern "C" fn pmuclock_thread_close(_: Option<Box<ThreadClock>>) {}

#[no_mangle]
extern "C" fn pmuclock_thread_read(clock: &ThreadClock, cycles: &mut MaybeUninit<u64>) -> c_int {
    status(clock.read(), |read| *cycles = MaybeUninit::new(read))
}

#[no_mangle]
extern "C" fn pmuclock_thread_mode(
    clock: &ThreadClock,
    why: Option<&mut MaybeUninit<*const c_char>>,
) -> c_int {
    explain(clock.mode(), why)
}

/// # Safety
///
/// `name` must be null or a string.
#[cold]
#[inline(never)]
unsafe extern "C" fn report_region(name: *const c_char, begins: bool) {
    if !name.is_null() {
        // SAFETY: By the caller's promise.
        region::report(begins, unsafe { CStr::from_ptr(name) }.to_bytes());
    }
}

#[no_mangle]
unsafe extern "C" fn pmuclock_region_begin(name: *const c_char) {
    if region::is_recorded() {
        // SAFETY: The caller passes a string.
        unsafe { report_region(name, true) };
    }
}

#[no_mangle]
unsafe extern "C" fn pmuclock_region_end(name: *const c_char) {
    if region::is_recorded() {
        // SAFETY: The caller passes a string.
        unsafe { report_region(name, false) };
    }
}

#[no_mangle]
extern "C" fn pmuclock_region_connect() -> c_int {
    status(Region::connect(), drop)
}

#[no_mangle]
extern "C" fn pmuclock_strerror(error: c_int) -> *const c_char {
    let errno = error.saturating_abs();
    match Error(errno).message() {
        Some(message) => message.as_ptr(),
        // SAFETY: It takes any number.
        None => unsafe { libc::strerror(errno) },
    }
}
