// SPDX-License-Identifier: GPL-2.0

//! An event that never happens keeps one count while perf, traced at every step, moves it to a counter
//! that a busy event has left. A buffer that has outlived its recorder adds nothing to the ring.

use std::io::Write;
use testlib::prelude::*;
use testlib::rings::{self, Rings};

pub const TEST: Test = Test::new(run, &[Need::Instructions]);

/// The word of a request that has the first event's flags, and those for leaving out everything.
const NOWHERE: (usize, u64) = (8, 3);
const DRIVER: &str = match cfg!(target_arch = "x86_64") {
    true => "x86_p*",
    false => "armpmu_* armv8pmu_*",
};

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    module::load()?;
    cpu::online().into_iter().try_for_each(check)
}

fn check(cpu: usize) -> Result<()> {
    status::wait_for("counts", "off")?;
    cpu::pin(cpu)?;
    let earlier = Rings::start(&rings::request(3, &[rings::INSTRUCTIONS]))?;
    let outlived = Instance::on("pmu_instructions+counts")?;
    drop(earlier);
    status::wait_for("counts", "off")?;

    let busy = || Attr::hardware(rings::INSTRUCTIONS).pinned().on_cpu(cpu);
    let rival = busy()?;
    let mut request = rings::request(0, &[rings::INSTRUCTIONS]);
    request[NOWHERE.0] = NOWHERE.1;
    let mut rings = Rings::start(&request)?;
    outlived.raw_marker()?.write_all(&blank())?;
    ensure!(rings.take(cpu).is_empty(), "another clock made a record");

    let instance = Instance::on("pmu_cycles+counts")?;
    instance.write("set_ftrace_filter", DRIVER)?;
    instance.write("current_tracer", "function")?;
    let mut records = rings.take(cpu);
    drop(rival);
    for _ in 0..10 {
        drop(busy()?);
        records.append(&mut rings.take(cpu));
    }
    let counts = Vec::from_iter(records.iter().map(|record| record[1]));
    note!("CPU {cpu}: {} records", counts.len());
    ensure!(counts.len() > 100, "perf was not traced");
    let other = counts.iter().find(|&&count| count != counts[0]);
    ensure!(other.is_none(), "{} became {other:?}", counts[0]);
    Ok(())
}
