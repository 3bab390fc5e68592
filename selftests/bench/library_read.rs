// SPDX-License-Identifier: GPL-2.0

//! A read through libpmuclock's C interface, beside the other ways for a program to get a stamp.

use crate::measure::{cost, target, Table};
use nix::libc::{clock_gettime, timespec, CLOCK_MONOTONIC};
use std::{ffi::c_char, ffi::c_void, hint::black_box, mem::MaybeUninit, ptr};
use testlib::library::{self, Fallbacks, Reader};
use testlib::prelude::*;

extern "C" {
    fn pmuclock_read(clock: *const c_void, value: *mut u64) -> i32;
    fn pmuclock_read_with_cpu(clock: *const c_void, reading: *mut u64) -> i32;
    fn pmuclock_thread_read(clock: *const c_void, cycles: *mut u64) -> i32;
    fn pmuclock_region_begin(name: *const c_char);
    fn pmuclock_region_end(name: *const c_char);
}

const VDSO: &str = "vDSO clock_gettime";
const DIRECT: &str = "pmuclock_read, direct";
const WITH_CPU: &str = "pmuclock_read_with_cpu, direct";

type Read = unsafe extern "C" fn(*const c_void, *mut u64) -> i32;

fn each(mut call: impl FnMut() -> i32) -> Result<f64> {
    cost(200, || {
        ensure!(call() == 0, "a read failed");
        Ok(())
    })
}

fn read<C>(function: Read, reader: &C) -> Result<f64> {
    let (function, mut out) = (black_box(function), [0; 2]);
    // SAFETY: `reader` is the kind of clock that the function takes, and there is room for a reading.
    each(|| unsafe { function(ptr::from_ref(reader).cast(), out.as_mut_ptr()) })
}

/// Compares a clock's two modes with the vDSO, and with `more` rows.
pub fn compare(
    direct: &Reader,
    name: &str,
    more: impl FnOnce(&mut Table) -> Result<()>,
) -> Result<()> {
    let by_call = Reader::open_system_call(name)?;
    let mut table = Table::new(&format!("per read of {name} in a program"));
    table.row("the loop alone", each(|| black_box(0))?);
    let mut time = MaybeUninit::<timespec>::uninit();
    // SAFETY: `time` is there to be written.
    table.row(
        VDSO,
        each(|| unsafe { clock_gettime(CLOCK_MONOTONIC, time.as_mut_ptr()) })?,
    );
    let fallbacks = Fallbacks::watch()?;
    table.row(DIRECT, read(pmuclock_read, direct)?);
    table.row(WITH_CPU, read(pmuclock_read_with_cpu, direct)?);
    fallbacks.expect_none()?;
    drop(fallbacks);
    table.row(
        "pmuclock_read, by system call",
        read(pmuclock_read, &by_call)?,
    );
    more(&mut table)?;
    let most = table.extra(DIRECT).max(table.extra(WITH_CPU));
    target(
        "a direct read costs no more than the vDSO's",
        most <= table.extra(VDSO),
    )
}

fn regions() -> Result<()> {
    const IN_C: &str = "in C, not recorded";
    let in_rust = || {
        let _region = pmuclock::Region::begin("region");
        black_box(0)
    };
    // Calling through pointers keeps the compiler from inlining what a C program cannot.
    let functions: [unsafe extern "C" fn(_); 2] = [pmuclock_region_begin, pmuclock_region_end];
    let [begin, end] = black_box(functions);
    // SAFETY: The name is a string.
    let in_c = || unsafe {
        begin(c"region".as_ptr());
        end(c"region".as_ptr());
        black_box(0)
    };
    let mut table = Table::new("per region, begun and ended");
    table.row("the loop alone", each(|| black_box(0))?);
    table.row("in Rust, not recorded", each(in_rust)?);
    table.row(IN_C, each(in_c)?);
    let instance = Instance::on(CYCLES)?;
    instance.enable("pmuclock/region")?;
    table.row("in Rust, recorded", each(in_rust)?);
    target("under 20 when not recorded", table.extra(IN_C) < 20.0)
}

pub fn run() -> Result<()> {
    module::load()?;
    compare(&library::direct(CYCLES)?, CYCLES, |table| {
        let own = read(pmuclock_thread_read, &pmuclock::ThreadClock::open()?)?;
        table.row("pmuclock_thread_read, direct", own);
        let event = Attr::cycles().on_thread()?;
        let cost = each(|| event.count().is_err().into())?;
        table.row("read on a perf event", cost);
        Ok(())
    })?;
    regions()
}
