// SPDX-License-Identifier: GPL-2.0

//! Direct reads make no system call, as the thread sleeps, migrates, runs long and is sampled.

use testlib::library::{self, Fallbacks, Reader};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let cpus = cpu::online();
    for name in CYCLE_CLOCKS {
        let (reader, kernel) = (library::direct(name)?, Device::open(name)?);
        // QEMU's arm64 counter leaps when it is sampled, unless time is instructions.
        let sound = cfg!(target_arch = "x86_64")
            || emulator::counts_instructions()
            || !pmu::counts_in_idle()?;
        let _sampler = sound
            .then(|| Attr::cycles().period(2_000_000).on_thread())
            .transpose()?;
        let fallbacks = Fallbacks::watch()?;
        for round in 0..100 {
            cpu::pin(cpus[round / 2 % cpus.len()])?;
            library::expect_agreement(&reader, &kernel, 1000)?;
            wait::sleep(ms(1));
        }
        note!(
            "{name}: {} system calls in 100000 reads",
            fallbacks.count()?
        );
        fallbacks.expect_none()?;

        let (control, before) = (Reader::open_system_call(name)?, fallbacks.count()?);
        control.read_with_cpu()?;
        ensure!(
            fallbacks.count()? == before + 1,
            "the control's call went uncounted"
        );
    }
    Ok(())
}
