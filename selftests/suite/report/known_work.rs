// SPDX-License-Identifier: GPL-2.0

//! A function that runs N instructions is charged N within 1%, and within its error: also
//! when it sleeps, is preempted or migrates halfway. Whenever it is off its CPU, another thread
//! runs as much again there. N is timed with no tracer, where a nanosecond is an instruction.

use nix::{
    libc,
    sys::mman::{madvise, MmapAdvise},
    unistd::gettid,
};
use pmuclock_analysis::calls::{Call, Calls, Method};
use pmuclock_formats::tracedat::TraceDat;
use std::{
    fs::File,
    io::Read,
    os::fd::{AsRawFd, FromRawFd},
    ptr::NonNull,
    thread,
    time::Duration,
};
use testlib::{
    clock::nanoseconds,
    prelude::*,
    trace::{self, work, Recorder, Report, WORK},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount, Need::TwoCpus])
    .timeout(600)
    .disruptive();

const SIZE: usize = 2 << 20;
/// A multiple of every page size.
const HOLE: usize = 64 << 10;
const CASES: [&str; 4] = ["undisturbed", "asleep", "preempted", "migrated"];

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    let mut memory = vec![1; SIZE + HOLE];
    let start = memory.as_ptr().align_offset(HOLE);
    let buffer = &mut memory[start..][..SIZE];
    let truth = instructions(buffer)?;
    let half = Duration::from_nanos(truth / 2);

    // Emulated CPUs take turns, and each also counts the others' instructions. A flight recorder
    // does not read the buffers while it records, so it adds nothing to the count.
    // The buffer must hold all four calls, also where the kernel's records are larger.
    let recorder = Recorder::of_self(&format!(
        "--graph {WORK} --flight-recorder --buffer-kb 49152"
    ))?;
    work(buffer)?;
    sleep_halfway(buffer, 2 * half)?;
    let worker = gettid();
    disturb(buffer, half, || {
        wait::spin(2 * half);
        Ok(())
    })?;
    disturb(buffer, half, || cpu::confine(worker, &[cpu::last()]))?;
    recorder.stop()?;

    let trace = TraceDat::open("trace.dat".as_ref())?;
    note!("N = {truth}");
    let calls = calls_of_work(&trace)?;
    ensure!(calls.len() == CASES.len(), "{} calls", calls.len());
    let close = |cycles: u64, truth: u64| cycles.abs_diff(truth) < truth / 100;
    let mut all_close = true;
    for (case, Call { total, doubt, .. }) in CASES.into_iter().zip(&calls) {
        let net = total.cycles.net as u64;
        let error = 100.0 * (net as f64 / truth as f64 - 1.0);
        note!("{case}: {net} ({error:+.2}%); {total:?}");
        let happened = match case {
            "undisturbed" => total.interrupts > 0,
            "migrated" => total.migrations == 1,
            _ => total.switches > 0 && total.wall_ns > total.cycles.gross + truth,
        };
        ensure!(
            happened && doubt.is_none(),
            "it was not {case}, or {doubt:?}"
        );
        all_close &= close(net, truth);
    }
    ensure!(all_close, "not within 1%");

    let report = Report::of("trace.dat")?;
    let row = report.expect_calls(WORK, 4)?;
    let sum: u64 = calls.iter().map(|call| call.total.cycles.net as u64).sum();
    let within_error = sum.abs_diff(4 * truth) <= row["total_error_cycles"];
    ensure!(row["total_cycles"] == sum && within_error, "{row:?}");
    Ok(())
}

/// The instructions that it takes to fill `SIZE` bytes. It times two smaller sizes that fit between
/// ticks, and scales their difference, in which the system call's own cost cancels out.
fn instructions(buffer: &mut [u8]) -> Result<u64> {
    const SMALL: usize = 16 << 10;
    let mut least = [u64::MAX; 2];
    for turn in 0..20 {
        let start = nanoseconds();
        work(&mut buffer[..SMALL << (turn % 2)])?;
        least[turn % 2] = least[turn % 2].min(nanoseconds() - start);
    }
    Ok((least[1] - least[0]) * (SIZE / SMALL) as u64)
}

/// Runs `action` in a real-time thread on this CPU, `delay` into the work.
fn disturb(
    buffer: &mut [u8],
    delay: Duration,
    action: impl Fn() -> Result<()> + Sync,
) -> Result<()> {
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            cpu::set_policy(libc::SCHED_FIFO, 1)?;
            wait::sleep(ms(1) + delay);
            action()
        });
        wait::sleep(ms(1));
        work(buffer)?;
        other.join().ok().context("a thread panicked")?
    })
}

/// Takes the middle page away, and has a userfaultfd withhold it for `time`.
fn sleep_halfway(buffer: &mut [u8], time: Duration) -> Result<()> {
    const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
    const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00;
    let page = NonNull::from(&mut buffer[SIZE / 2]).cast();
    let size = testlib::perf::page_size();
    let (mut api, mut range) = ([0xaa_u64, 0, 0], [page.as_ptr() as u64, size as u64, 1, 0]);
    // SAFETY: the page lies in `buffer`, whose bytes may take any value. The descriptor is new,
    // and each array has the layout of its ioctl's structure.
    let mut faults = unsafe {
        madvise(page, size, MmapAdvise::MADV_DONTNEED)?;
        let faults = Errno::result(libc::syscall(libc::SYS_userfaultfd, 0))?;
        let faults = File::from_raw_fd(faults as i32);
        Errno::result(libc::ioctl(faults.as_raw_fd(), UFFDIO_API, &mut api))?;
        Errno::result(libc::ioctl(faults.as_raw_fd(), UFFDIO_REGISTER, &mut range))?;
        faults
    };
    thread::scope(|scope| {
        // Closing the descriptor lets the fault go on.
        scope.spawn(move || faults.read(&mut [0; 32]).map(|_| wait::spin(time)));
        wait::sleep(ms(1));
        work(buffer)
    })
}

fn calls_of_work(trace: &TraceDat) -> Result<Vec<Call>> {
    let buffer = trace.event_buffers()[0];
    let (mut events, mut calls) = (
        trace.events_of(&[buffer])?,
        Calls::new(trace, buffer, &Method::default())?,
    );
    let mut found = Vec::new();
    while let Some(item) = events.next()? {
        let call = calls
            .feed(&item)?
            .filter(|call| call.total.cycles.gross > SIZE as u64);
        found
            .extend(call.filter(|call| calls.paths.functions[call.function as usize].name == WORK));
    }
    Ok(found)
}
