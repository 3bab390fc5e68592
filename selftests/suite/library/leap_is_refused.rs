// SPDX-License-Identifier: GPL-2.0

//! A counter that is rewritten behind perf's back takes direct reads neither back nor far forward.

use testlib::library::{self, Mode};
use testlib::{emulator::Msrs, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::EmulatedPmu]);

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    module::load()?;
    let cpu = cpu::last();
    cpu::pin(cpu)?;
    let (reader, kernel, msrs) = (library::direct(RAW)?, Device::open(RAW)?, Msrs::open(cpu)?);
    for _ in 0..3 {
        let msr = pmu::counter_msr(status::counter_index(cpu)?);
        wait::spin(ms(1));
        let before = reader.read()?;
        msrs.flip(msr, 1 << 45)?;
        let after = reader.read()?;
        note!("across the leap: {:+}", after as i64 - before as i64);
        ensure!(
            after >= before && after - before < 1 << 31,
            "from {before} to {after}"
        );
        wait::until("direct reads", || {
            library::expect_agreement(&reader, &kernel, 10)?;
            Ok(reader.mode() == Mode::Direct)
        })?;
        ensure!(
            library::expect_agreement(&reader, &kernel, 10)? > after,
            "it stayed still"
        );
    }
    status::expect(&format!("counter.cpu{cpu}.leaps"), "3")
}
