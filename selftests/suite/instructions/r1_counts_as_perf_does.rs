// SPDX-License-Identifier: GPL-2.0

//! R1: `pmu_instructions` advances as perf's own count of instructions does, past an overflow of 31
//! bits too. The library, ftrace and perf all give that one clock.

use std::io::Write;
use testlib::prelude::*;
use testlib::{library, rings, sampling::expect_between};

pub const TEST: Test = Test::new(run, &[Need::Instructions]);

fn run() -> Result<()> {
    let cpu = cpu::last();
    pmu::stop_watchdog()?;
    emulator::set_mhz(cpu, 20_000)?;
    module::load()?;
    cpu::pin(cpu)?;
    let clock = Device::open(INSTRUCTIONS)?;
    let perf = Attr::hardware(rings::INSTRUCTIONS).pinned().on_cpu(cpu)?;
    let count = || perf.count()?.context("no counter is free");
    // After this, the other CPUs are far behind and cause no step.
    wait::spin(ms(100));
    let first = [count()?, clock.read()?, count()?];
    while count()? - first[0] < 9 << 28 {
        (0..100_000).for_each(|turn| _ = std::hint::black_box(turn));
    }
    let last = [count()?, clock.read()?, count()?];
    let (least, counted, most) = (last[0] - first[2], last[1] - first[1], last[2] - first[0]);
    note!("{counted} instructions; perf has from {least} to {most}");
    // Perf pauses the two counters a moment apart whenever it serves an overflow.
    let slack = most / 1000;
    ensure!(
        (least - slack..most + slack).contains(&counted),
        "they differ"
    );
    status::expect("instructions.leaps", "0")?;

    library::in_both_modes(|open| {
        let (reader, instance) = (open(INSTRUCTIONS)?, Instance::on(INSTRUCTIONS)?);
        instance.expect_clock(INSTRUCTIONS)?;
        library::expect_agreement(&reader, &clock, 1000)?;
        let mut marker = instance.raw_marker()?;
        let before = reader.read()?;
        marker.write_all(&blank())?;
        let (after, stamps) = (reader.read()?, instance.stamps(cpu)?);
        let is_between = matches!(stamps[..], [stamp] if before < stamp && stamp < after);
        ensure!(is_between, "{stamps:?} is not between {before} and {after}");
        Ok(())
    })?;

    let attr = Attr::cpu_clock().period(2_000_000).clock(clock.id());
    let event = attr.disabled().on_thread()?;
    let (mut ring, before) = (event.ring()?, clock.read()?);
    event.set_enabled(true)?;
    wait::spin(ms(60));
    event.set_enabled(false)?;
    expect_between(&ring.records()?, before, clock.read()?).map(drop)
}
