// SPDX-License-Identifier: GPL-2.0

//! `trace` shows the events of a CPU whose count is behind that of the CPU that cleared the buffer.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    let skew = skew::load()?;
    for name in [RAW, CYCLES] {
        cpu::pin(skew.ahead)?;
        let instance = Instance::on(name)?;
        let cleared = Device::open(name)?.read()?;
        instance.write("trace", "")?;
        instance.mark("ahead")?;
        cpu::pin(skew.behind)?;
        instance.mark("behind")?;
        instance.printed_stamp("trace", "ahead")?;
        let behind = instance.printed_stamp("trace", "behind")?;
        ensure!(
            (behind < cleared) == (name == RAW),
            "{name}: {behind} after clearing at {cleared}"
        );
    }
    Ok(())
}
