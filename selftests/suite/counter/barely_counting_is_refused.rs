// SPDX-License-Identifier: GPL-2.0

//! A virtual PMU that is present but barely counts is refused at load, with the reason.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::EmulatedPmu]);

fn run() -> Result<()> {
    let cpu = format!("cpu{}", cpu::last());
    for mhz in [0, 2] {
        emulator::set_all_mhz(mhz)?;
        module::load()?;
        status::expect_both("state", "unavailable")?;
        status::expect_both(&cpu, "not-counting")?;
        status::explanation(CYCLES)?;
        refused("opening", Device::open(CYCLES), &[Errno::ENOENT])?;
        module::unload()?;
    }
    // A slow CPU is not a broken one.
    emulator::set_all_mhz(100)?;
    module::load()?;
    status::expect_both("state", "counting")
}
