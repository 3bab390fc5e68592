// SPDX-License-Identifier: GPL-2.0

//! O2 and O3: `pmu_instructions` never goes backward for a task that migrates, or from a waker to
//! the task that it wakes, though the CPUs' own counts are far apart.

use testlib::prelude::*;
use testlib::{sync, tally, tracefs::Format};

pub const TEST: Test = Test::new(run, &[Need::Instructions, Need::TwoCpus]);

const TURNS: usize = 300;

fn run() -> Result<()> {
    let [ahead, behind] = [cpu::first(), cpu::last()];
    module::load()?;
    cpu::pin(ahead)?;
    // One CPU gets its counter late.
    let hogs = pmu::Hogs::of(Attr::hardware(testlib::rings::INSTRUCTIONS), &[behind])?;
    hogs.set_enabled(true)?;
    let clock = Device::open(INSTRUCTIONS)?;
    wait::spin(ms(200));
    drop(hogs);
    status::wait_for("pmu_instructions.state", "counting")?;

    for turn in 0..TURNS {
        let left = clock.read()?;
        cpu::pin([behind, ahead][turn % 2])?;
        let arrived = clock.read()?;
        ensure!(
            arrived >= left,
            "it went from {left} to {arrived} in a move"
        );
        wait::spin(std::time::Duration::from_micros(200));
    }

    let (there, back) = (process::pipe()?, process::pipe()?);
    let woken = Child::fork(|| {
        cpu::pin(behind)?;
        (0..TURNS).try_for_each(|_| {
            let ([sent, _], woke) = (tally::receive(&there.0)?, clock.read()?);
            tally::send(&back.1, [sent, woke])
        })
    })?;
    for _ in 0..TURNS {
        wait::until("the other task sleeps", || Ok(woken.is_asleep()))?;
        wait::spin(std::time::Duration::from_micros(200));
        tally::send(&there.1, [clock.read()?, 0])?;
        let [sent, woke] = tally::receive(&back.0)?;
        ensure!(woke >= sent, "it went from {sent} to {woke} in a wake-up");
    }
    woken.join()?;

    // The sync records show that it took steps, and they add up to the clock.
    let (instance, format) = (Instance::new()?, Format::of("pmuclock/sync")?);
    cpu::pin(behind)?;
    let before = clock.read()?;
    sync::start(&instance)?;
    let record = instance.records(behind)?.pop().context("no sync record")?;
    let raw = record.wide_field(format.offset("instructions_raw")?)?;
    let offset = record.wide_field(format.offset("instructions_offset")?)?;
    note!("CPU {behind} has counted {raw}, and has stepped by {offset}");
    ensure!(offset > 10_000_000, "the CPUs were never far apart");
    ensure!(
        (before..clock.read()?).contains(&(raw + offset)),
        "the record is not of this clock"
    );
    Ok(())
}
