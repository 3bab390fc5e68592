// SPDX-License-Identifier: GPL-2.0

//! Reads agree with the kernel's while the count crosses 2^31 and 2^32, or on AMD 2^47 and 2^48,
//! where the counter overflows and perf reloads it.

use std::time::Duration;
use testlib::library::{self, Fallbacks};
use testlib::{meter::Meter, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::Overflows]).timeout(240);

/// Takes the count to just short of `target`, and leaves an emulated CPU at 1 GHz.
fn approach(meter: &Meter, target: u64, step_us: u64) -> Result<()> {
    let left = || Ok::<_, anyhow::Error>(target.saturating_sub(meter.read()?.raw));
    if !emulator::has_pmu() {
        return meter.pass(left()?);
    }
    // Choose each speed so that one step covers half the way. Then a late step does not overshoot.
    while left()? > 1000 * step_us {
        let mhz = (left()? / step_us / 2).min(fastest(step_us));
        set_mhz(mhz.max(1000))?;
        wait::spin(Duration::from_micros(step_us));
    }
    set_mhz(1000)?;
    meter.pass(left()?)
}

fn set_mhz(mhz: u64) -> Result<()> {
    emulator::set_mhz(cpu::last(), mhz)
}

fn fastest(step_us: u64) -> u64 {
    (pmu::overflow_period() / step_us / 4).min(u32::MAX.into()) / 6
}

fn run() -> Result<()> {
    pmu::stop_watchdog()?;
    let instructions = emulator::counts_instructions();
    let (step_us, margin) = match instructions {
        true => (2000, 1 << 22),
        false => (100_000, 1 << 28),
    };
    library::in_both_modes(|open| {
        // The module allows for three times the speed that it measures.
        set_mhz(fastest(step_us) / 2)?;
        let meter = Meter::load()?;
        set_mhz(1000)?;
        let (reader, kernel) = (open(RAW)?, Device::open(RAW)?);
        let mut fallbacks = Fallbacks::watch()?;
        for boundary in [pmu::overflow_period(), pmu::overflow_period() * 2] {
            approach(&meter, boundary - margin, step_us)?;
            library::expect_agreement(&reader, &kernel, 1)?;
            fallbacks.reset()?;
            let (first, mut runs) = (meter.read()?, 0);
            ensure!(
                first.raw < boundary,
                "the count passed {boundary:#x} too soon: is the machine busy?"
            );
            while library::expect_agreement(&reader, &kernel, 200)? < boundary + margin {
                runs += 1;
            }
            fallbacks.expect_none()?;
            // Under -icount the host cannot stall the VM, so even one fallback means that the
            // library's page missed perf's reload of the counter.
            ensure!(
                !instructions || fallbacks.count()? == 0,
                "a read fell back at the overflow"
            );
            let error = meter.read()?.error_since(first);
            note!(
                "{boundary:#x}: {} reads agree with the kernel, which is off by {error}",
                runs * 200
            );
            ensure!(
                error.unsigned_abs() < margin,
                "against {}",
                meter.reference_name()
            );
        }
        drop((meter, reader, kernel));
        module::unload()
    })
}
