// SPDX-License-Identifier: GPL-2.0

//! The scheduler probes are attached exactly while `pmu_cycles` has a user.

use testlib::{prelude::*, traffic};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn ordering_while<T>(user: T, expected: &str) -> Result<()> {
    status::expect("ordering", expected)?;
    drop(user);
    status::wait_for("ordering", "off").map(drop)
}

fn run() -> Result<()> {
    module::load()?;
    status::expect("ordering", "off")?;
    for (name, expected) in [(CYCLES, "on"), (RAW, "off")] {
        ordering_while(Device::open(name)?, expected)?;
        ordering_while(Instance::on(name)?, expected)?;
        let event = traffic::event_on(name)?;
        // Time for the probes to go, if the closed device was all that held them.
        wait::sleep(ms(200));
        ordering_while(event, expected)?;
    }
    Ok(())
}
