// SPDX-License-Identifier: GPL-2.0

//! Reads follow the clock's event from counter to counter, and stand still while it has none.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use testlib::library::{self, Mode, Reason};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    let cpu = cpu::last();
    let rivals = [pmu::rival(cpu)?, pmu::rival(cpu)?];
    let hogs = pmu::Hogs::new(&[cpu])?;
    module::load()?;
    cpu::pin(cpu)?;
    let (reader, kernel, done) = (
        library::direct(RAW)?,
        Device::open(RAW)?,
        AtomicBool::new(false),
    );

    // The event is moved from another CPU, if there is one, so that the moves interrupt reads.
    cpu::on_each(&[cpu, cpu::first()], |thread| {
        while thread == 0 && !done.load(Relaxed) {
            library::expect_agreement(&reader, &kernel, 500)?;
        }
        if thread == 1 {
            let mut indices = Vec::new();
            for (rival, enabled) in [(0, true), (1, true), (0, false), (1, false)].repeat(25) {
                rivals[rival].set_enabled(enabled)?;
                indices.push(status::counter_index(cpu)?);
                wait::sleep(ms(1));
            }
            done.store(true, Relaxed);
            indices.dedup();
            note!(
                "{} moves, starting {:?}",
                indices.len() - 1,
                &indices[..indices.len().min(5)]
            );
            ensure!(indices.len() > 1, "perf never moved the event");
        }
        Ok(())
    })?;

    for rival in &rivals {
        rival.set_enabled(true)?;
        library::expect_agreement(&reader, &kernel, 10)?;
        library::expect_mode(&reader, Mode::Direct)?;
    }
    hogs.set_enabled(true)?;
    let still = reader.read()?;
    ensure!(
        library::expect_agreement(&reader, &kernel, 10)? == still,
        "it moved with no counter"
    );
    library::expect_mode(&reader, Mode::SystemCall(Reason::NoCounter))?;
    drop(hogs);
    wait::until("direct reads", || Ok(reader.mode() == Mode::Direct))?;
    ensure!(
        library::expect_agreement(&reader, &kernel, 10)? > still,
        "it stayed still"
    );
    Ok(())
}
