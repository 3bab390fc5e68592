// SPDX-License-Identifier: GPL-2.0

//! Samples, from a timer and from the PMU's interrupt, carry the stamps of the chosen clock.

use testlib::prelude::*;
use testlib::sampling::expect_between;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::last())?;
    let period = 2 * pmu::speed(wait::spin)?;
    for name in CYCLE_CLOCKS {
        for attr in [
            Attr::cpu_clock().period(2_000_000),
            Attr::cycles().period(period),
        ] {
            let clock = Device::open(name)?;
            let event = attr.clock(clock.id()).disabled().on_thread()?;
            let mut ring = event.ring()?;
            let before = clock.read()?;
            event.set_enabled(true)?;
            wait::spin(ms(60));
            event.set_enabled(false)?;
            let samples = ring.records()?;
            expect_between(&samples, before, clock.read()?)?;
            ensure!(
                samples[0].stamp < samples[samples.len() - 1].stamp,
                "the stamps stand still"
            );
        }
    }
    Ok(())
}
