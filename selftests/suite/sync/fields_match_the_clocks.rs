// SPDX-License-Identifier: GPL-2.0

//! Each field of a requested record lies between two reads of its clock.

use nix::time::ClockId;
use testlib::{clock, prelude::*, sync};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    skew::load()?;
    let (cycles, raw, instance) = (Device::open(CYCLES)?, Device::open(RAW)?, Instance::new()?);
    let read = || {
        let mono = clock::read(ClockId::CLOCK_MONOTONIC)?;
        anyhow::Ok([
            raw.read()?,
            cycles.read()?,
            mono,
            mono,
            clock::nanoseconds(),
            clock::counter(),
        ])
    };
    sync::start(&instance)?;
    for cpu in cpu::online() {
        cpu::pin(cpu)?;
        sync::records(&instance, cpu)?;
        let (before, (), after) = (read()?, sync::request()?, read()?);
        let mut records = sync::records(&instance, cpu)?;
        records.retain(|record| record.reason == sync::REQUESTED);
        let [r] = records[..] else {
            bail!("one request made {records:?}");
        };
        ensure!(
            (r.format, r.flags & 1, r.step) == (1, 1, 0) && r.span > 0,
            "{r:?}"
        );
        let fields = [
            r.raw,
            r.raw + r.offset,
            r.mono,
            r.mono + r.span,
            r.mono_raw,
            r.counter,
        ];
        let between = |i: usize| (before[i]..=after[i]).contains(&fields[i]);
        ensure!(
            (0..fields.len()).all(between),
            "{fields:?} is not between {before:?} and {after:?}"
        );
    }
    Ok(())
}
