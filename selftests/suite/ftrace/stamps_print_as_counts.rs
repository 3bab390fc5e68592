// SPDX-License-Identifier: GPL-2.0

//! A marker written between two reads of the device prints as a count between them, before and
//! after a snapshot swaps the instance's buffers.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Tracing("snapshot")]);

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::last())?;
    let instance = Instance::new()?;
    for name in CYCLE_CLOCKS {
        let clock = Device::open(name)?;
        instance.select(name)?;
        for _ in 0..2 {
            let (before, (), after) = (clock.read()?, instance.mark("here")?, clock.read()?);
            let stamp = instance.printed_stamp("trace", "here")?;
            ensure!(
                before < stamp && stamp < after,
                "{name}: {stamp} is not in {before}..{after}"
            );
            instance.write("snapshot", "1")?;
            ensure!(
                instance.printed_stamp("snapshot", "here")? == stamp,
                "the snapshot differs"
            );
            instance.write("trace", "")?;
        }
    }
    Ok(())
}
