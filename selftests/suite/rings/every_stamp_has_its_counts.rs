// SPDX-License-Identifier: GPL-2.0

//! Each event in a buffer that counts has a record with just its stamp, and each count in it
//! advances as perf's own count of that event does. A full ring loses records, and nothing else.

use std::io::Write;
use testlib::prelude::*;
use testlib::rings::{self, Rings};

pub const TEST: Test = Test::new(run, &[Need::Instructions]);

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    module::load()?;
    cpu::pin(cpu::last())?;
    let all = rings::four_events();
    for events in [&all[..1], &all[2..], &all[1..], &all] {
        check(CYCLES, 0, events)?;
    }
    check(INSTRUCTIONS, 3, &all[1..])
}

fn check(clock: &str, minor: u64, events: &[u32]) -> Result<()> {
    let cpu = cpu::last();
    let mut rings = Rings::start(&rings::request(minor, events))?;
    let instance = Instance::on(&format!("{clock}+counts"))?;
    instance.expect_clock(clock)?;
    let mut marker = instance.raw_marker()?;

    // There may be no counter free for more than one truth at a time.
    for (column, &event) in (1..).zip(events) {
        let perf = Attr::hardware(event).pinned().on_cpu(cpu)?;
        let mut bracket = || {
            let before = perf.count()?.context("no counter is free")?;
            rings.take(cpu);
            marker.write_all(&blank())?;
            let ours = rings.take(cpu).pop().context("no record")?[column];
            Ok::<_, anyhow::Error>([before, ours, perf.count()?.context("no count")?])
        };
        let first = bracket()?;
        wait::spin(ms(20));
        let last = bracket()?;
        let (allowed, ours) = (last[0] - first[2]..=last[2] - first[0], last[1] - first[1]);
        note!("{clock}, event {event} of {events:?}: {ours}, and perf has {allowed:?}");
        ensure!(allowed.contains(&ours), "they differ");
    }

    // These come from interrupts too, and go round the ring several times.
    instance.records(cpu)?;
    instance.enable("timer/hrtimer_expire_entry")?;
    let mut records = Vec::new();
    for _ in 0..30 {
        (0..rings.capacity() / 10).try_for_each(|_| marker.write_all(&blank()))?;
        records.append(&mut rings.take(cpu));
    }
    instance.write("set_event", "")?;
    records.append(&mut rings.take(cpu));
    let rises = |pair: &[Vec<u64>]| pair[0].iter().zip(&pair[1]).all(|(a, b)| a <= b);
    ensure!(records.windows(2).all(rises), "a record went backward");
    let stamps = instance.stamps(cpu)?;
    ensure!(stamps.len() > 2 * rings.capacity(), "too few events");
    for stamp in stamps {
        let found = records.binary_search_by_key(&stamp, |record| record[0]);
        ensure!(found.is_ok(), "the stamp {stamp} has no record");
    }

    rings.take(cpu);
    (0..rings.capacity() + 10).try_for_each(|_| marker.write_all(&blank()))?;
    let (kept, stamps) = (rings.take(cpu), instance.stamps(cpu)?);
    ensure!(stamps.len() == rings.capacity() + 10, "events were lost");
    ensure!(kept.len() == rings.capacity(), "{} were kept", kept.len());
    ensure!(kept[0][0] <= stamps[0], "the oldest was overwritten");
    marker.write_all(&blank())?;
    ensure!(!rings.take(cpu).is_empty(), "the ring stayed full");
    Ok(())
}
