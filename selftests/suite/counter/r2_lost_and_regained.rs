// SPDX-License-Identifier: GPL-2.0

//! R2: while its counter is away the clock stands still and is not offered, and then it carries on.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    let hogs = pmu::Hogs::new(&cpu::online())?;
    module::load()?;
    let cpu = cpu::last();
    let (mut watch, instance, newcomer) =
        (Watch::new(cpu)?, Instance::on(CYCLES)?, Instance::new()?);
    watch.expect_counting()?;

    hogs.set_enabled(true)?;
    watch.expect_still()?;
    status::expect_both("state", "unavailable")?;
    status::expect_both(&format!("cpu{cpu}"), "pmu-full")?;
    status::explanation(CYCLES)?;
    refused("opening", Device::open(CYCLES), &[Errno::ENODEV])?;
    refused("selecting", newcomer.select(CYCLES), &[Errno::EINVAL])?;
    instance.expect_clock(CYCLES)?;
    instance.mark("away")?;
    // Wait long enough for the module to try to get a counter again, and fail.
    let stopped = watch.read()?;
    wait::sleep(ms(1200));
    ensure!(watch.read()? == stopped, "the clock moved with no counter");

    drop(hogs);
    note!(
        "counting again after {:.1?}",
        status::wait_for("pmu_cycles.state", "counting")?
    );
    watch.expect_counting()?;
    instance.mark("back")?;
    let stamp = |text| instance.printed_stamp("trace", text);
    ensure!(
        stamp("back")? > stamp("away")?,
        "the instance's clock is still stopped"
    );
    newcomer.select(CYCLES)
}
