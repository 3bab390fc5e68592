// SPDX-License-Identifier: GPL-2.0

//! A CPU that comes online counts the further events and the instructions, on from where they were.

use std::io::Write;
use testlib::prelude::*;
use testlib::rings::{self, Rings};

pub const TEST: Test = Test::new(run, &[Need::Instructions, Need::Hotplug]).disruptive();

fn run() -> Result<()> {
    let cpu = cpu::last();
    module::load()?;
    cpu::set_online(cpu, false)?;
    let mut rings = Rings::start(&rings::request(3, &[0]))?;
    let instance = Instance::on("pmu_instructions+counts")?;
    let (mut marker, mut last) = (instance.raw_marker()?, vec![0, 0]);
    for _ in 0..3 {
        cpu::set_online(cpu, true)?;
        cpu::pin(cpu)?;
        wait::spin(ms(5));
        marker.write_all(&blank())?;
        let record = rings.take(cpu).pop().context("no record")?;
        let rose = record[0] > last[0] && record[1] > last[1];
        ensure!(rose, "{record:?} came after {last:?}");
        last = record;
        cpu::pin(cpu::first())?;
        cpu::set_online(cpu, false)?;
    }
    Ok(())
}
