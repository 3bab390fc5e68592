// SPDX-License-Identifier: GPL-2.0

//! `trace_clock` lists, selects and brackets the clocks, for each instance by itself.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    let (a, b) = (Instance::new()?, Instance::new()?);
    let stock = a.read("trace_clock")?;
    module::load()?;
    for name in stock
        .split([' ', '[', ']'])
        .filter(|name| !name.is_empty())
        .chain(CYCLE_CLOCKS)
    {
        ensure!(a.offers(name)?, "{name} is not listed");
    }
    b.select(RAW)?;
    // The module's clocks are built on ftrace's `counter`, so switch to that and back. Also switch
    // from one of the module's clocks to the other, and to the same one twice.
    for name in [CYCLES, "counter", CYCLES, RAW, RAW, "mono"] {
        a.select(name)?;
        a.expect_clock(name)?;
        b.expect_clock(RAW)?;
    }
    a.write("trace_clock", CYCLES)?;
    a.expect_clock(CYCLES)?;
    Instance::new()?.expect_clock("local")?;
    a.select("local")?;
    drop(b);
    module::unload()?;
    ensure!(a.read("trace_clock")? == stock, "the menu changed");
    Ok(())
}
