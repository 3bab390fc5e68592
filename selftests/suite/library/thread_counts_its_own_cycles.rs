// SPDX-License-Identifier: GPL-2.0

//! A thread's clock agrees with perf's count for that thread as it sleeps, migrates and shares its
//! CPU, and the `region` examples read the same alone and beside a busy task.

use crate::Test;
use pmuclock::ThreadClock;
use std::{hint::black_box, process::Command};
use testlib::{library, prelude::*};

pub const TEST: Test = Test::new(
    run,
    &[Need::Pmu, Need::Program("pmuclock-example-region-c")],
);

fn expect_close(what: &str, found: u64, expected: u64) -> Result<()> {
    note!("{what}: {found} against {expected}");
    ensure!(
        found.abs_diff(expected) <= expected / 20,
        "{what} is off by more than 5%"
    );
    Ok(())
}

/// Starts a task that never leaves `cpu` idle.
fn busy_task(cpu: usize) -> Result<Child> {
    cpu::pin(cpu)?;
    Child::repeat(|| black_box(Ok(())))
}

fn agrees_with_perf(what: &str) -> Result<()> {
    let cpus = cpu::online();
    let _busy = Result::<Vec<_>>::from_iter(cpus.iter().map(|&cpu| busy_task(cpu)))?;
    let (clock, machine) = (ThreadClock::open()?, Device::open(CYCLES)?);
    let perf = Attr::cycles().pinned().on_thread()?;
    let read_perf = || perf.count()?.context("perf has no counter");
    let (machine_start, perf_start, start) = (machine.read()?, read_perf()?, clock.read()?);
    let mut last = start;
    for round in 0..10 {
        cpu::pin(cpus[round % cpus.len()])?;
        wait::sleep(ms(5));
        let round_start = last;
        while last - round_start < 5_000_000 {
            // An emulator takes far longer over a read than over other instructions.
            (0..1000).for_each(|turn| _ = black_box(turn));
            let now = clock.read()?;
            ensure!(now >= last, "the clock read {now} after {last}");
            last = now;
        }
    }
    expect_close(what, last - start, read_perf()? - perf_start)?;
    let all = machine.read()? - machine_start;
    ensure!(
        all > (last - start) * 3 / 2,
        "nothing else ran in {all} cycles"
    );
    Ok(())
}

fn only_its_thread_reads() -> Result<()> {
    let clock = ThreadClock::open()?;
    Child::fork(|| {
        let error = clock
            .read()
            .err()
            .context("a child read its parent's clock")?;
        ensure!(error.errno() == Errno::ESRCH as i32, "{error}");
        ensure!(
            ThreadClock::open()?.read()? > 0,
            "the child's own stands still"
        );
        Ok(())
    })?
    .join()?;
    refused("rmmod", module::unload(), &[Errno::EWOULDBLOCK])
}

fn example(program: &str) -> Result<u64> {
    let text = process::output(&mut Command::new(program))?;
    let count = text.lines().find_map(|line| line.strip_suffix(" cycles"));
    Ok(count.context("no count")?.parse()?)
}

fn run() -> Result<()> {
    module::load()?;
    undo::set(library::access_file(), "0")?;
    agrees_with_perf("by system call")?;
    drop(library::direct(RAW)?);
    agrees_with_perf("direct")?;
    only_its_thread_reads()?;
    // Otherwise an emulated cycle is a nanosecond, and the same work takes more on a busier host.
    if emulator::counts_instructions() {
        for program in ["pmuclock-example-region", "pmuclock-example-region-c"] {
            let alone = example(program)?;
            let _busy = busy_task(cpu::last())?;
            expect_close(program, example(program)?, alone)?;
        }
    }
    module::unload()
}
