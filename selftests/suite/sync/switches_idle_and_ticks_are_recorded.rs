// SPDX-License-Identifier: GPL-2.0

//! Each context switch and idle edge has a record next to it, and a busy CPU makes one each tick.

use nix::time::ClockId;
use testlib::{clock, prelude::*, sync, tracefs::Format};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let (cpu, instance) = (cpu::first(), Instance::new()?);
    cpu::pin(cpu)?;
    sync::start(&instance)?;
    instance.enable("power/cpu_idle")?;
    instance.enable("sched/sched_switch")?;
    (0..30).for_each(|_| wait::sleep(ms(10)));
    instance.write("events/power/cpu_idle/enable", "0")?;
    instance.write("events/sched/sched_switch/enable", "0")?;
    let (format, idle) = (Format::of(sync::EVENT)?, Format::of("power/cpu_idle")?);
    let (records, mut counts) = (instance.records(cpu)?, [0; 5]);
    for three in records.windows(3) {
        let (neighbour, expected) = match three[1].id() {
            id if id == format.id()? => continue,
            id if id != idle.id()? => (&three[0], sync::SWITCH),
            _ if three[1].field(idle.offset("state")?) == u32::MAX => (&three[0], sync::IDLE_ENDS),
            _ => (&three[2], sync::IDLE_BEGINS),
        };
        let reason = sync::Record::parse(&format, neighbour)?.map(|record| record.reason);
        ensure!(
            reason == Some(expected),
            "an event has no record of reason {expected}"
        );
        counts[usize::from(expected)] += 1;
    }
    ensure!(
        counts[2..].iter().all(|&count| count >= 10),
        "too few events: {counts:?}"
    );

    // A starved VM misses ticks, so count those that it had: the coarse clock moves at each.
    let (coarse, mut times) = (ClockId::CLOCK_MONOTONIC_COARSE, Vec::new());
    sync::records(&instance, cpu)?;
    let start = clock::read(coarse)?;
    while times.len() < 60 {
        times.push(clock::read(coarse)?);
        times.dedup();
    }
    instance.write("tracing_on", "0")?;
    let most = (clock::read(coarse)? - start) / coarse.res()?.tv_nsec() as u64 + 5;
    let records = sync::records(&instance, cpu)?;
    let ticks = records
        .iter()
        .filter(|record| record.reason == sync::TICK)
        .count() as u64;
    note!("events by reason: {counts:?}; {ticks} records for 60 ticks");
    ensure!((30..=most).contains(&ticks), "expected from 30 to {most}");
    Ok(())
}
