// SPDX-License-Identifier: GPL-2.0

//! O1: the offset of `pmu_cycles` only grows, and stands still while a task keeps its CPU, however
//! far ahead another CPU runs.

use testlib::prelude::*;
use testlib::traffic;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const STINTS: usize = 60;

/// The least and the most that the offset can be, if it held still for every read.
fn stint(cycles: &Device, raw: &Device) -> Result<(i64, i64)> {
    let (mut least, mut most) = (i64::MIN, i64::MAX);
    for _ in 0..12 {
        let [before, stamp, after] = [raw.read()?, cycles.read()?, raw.read()?].map(|n| n as i64);
        (least, most) = (least.max(stamp - after), most.min(stamp - before));
        wait::spin(ms(1) / 2);
    }
    Ok((least, most))
}

fn run() -> Result<()> {
    let skew = skew::load()?;
    let (cycles, raw) = (Device::open(CYCLES)?, Device::open(RAW)?);
    // Both stay on the CPU that is ahead, and keep it publishing.
    let _switches = traffic::wakeups()?;
    cpu::pin(skew.behind)?;
    let (mut unbroken, mut floor, mut steps) = (0, 0, 0);
    while unbroken < STINTS {
        let switches = cpu::switches()?;
        let (least, most) = stint(&cycles, &raw)?;
        if cpu::switches()? == switches {
            ensure!(
                least <= most,
                "the offset moved by {} with no switch",
                least - most
            );
            ensure!(most >= floor, "the offset fell by {}", floor - most);
            steps += u32::from(least > floor + (most - least));
            (unbroken, floor) = (unbroken + 1, floor.max(least));
        }
        wait::sleep(ms(5));
    }
    note!("the offset held in {STINTS} stints, and rose to {floor} in {steps} steps between them");
    ensure!(steps > 0, "the offset never stepped");
    Ok(())
}
