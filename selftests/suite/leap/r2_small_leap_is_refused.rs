// SPDX-License-Identifier: GPL-2.0

//! R2: a leap of a few milliseconds' worth, either way, is refused when no such time has passed.

use testlib::emulator::Msrs;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::EmulatedPmu, Need::Icount]).disruptive();

const LEAP: i64 = 1 << 24;

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    emulator::set_all_mhz(4000)?;
    module::load()?;
    let cpu = cpu::last();
    let (mut watch, msrs) = (Watch::new(cpu)?, Msrs::open(cpu)?);
    for (leaps, by) in [("1", LEAP), ("2", -LEAP)] {
        let msr = pmu::counter_msr(status::counter_index(cpu)?);
        // The reads come so often that none is far from the one before.
        let start = watch.read()?;
        while watch.read()? < start + 10 * LEAP as u64 {}
        msrs.write(msr, msrs.read(msr)?.wrapping_add_signed(by))?;
        watch.read()?;
        status::wait_for(&format!("counter.cpu{cpu}.leaps"), leaps)?;
        status::wait_for(&format!("{RAW}.cpu{cpu}"), "counting")?;
        watch.expect_counting()?;
    }
    Ok(())
}
