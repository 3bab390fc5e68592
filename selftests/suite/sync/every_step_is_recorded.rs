// SPDX-License-Identifier: GPL-2.0

//! A CPU's records are numbered without a gap, and their steps add up to its offset.

use testlib::{prelude::*, sync};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    let hogs = pmu::Hogs::new(&[cpu::last()])?;
    let skew = skew::load()?;
    // Where the CPUs are equally fast, only one without a counter is sure to keep falling behind.
    hogs.set_enabled(!emulator::has_pmu())?;
    let instance = Instance::new()?;
    sync::start(&instance)?;
    // A CPU that is busy steps at a switch, and one that is idle on leaving idle.
    for busy in [true, false] {
        let hog = || {
            cpu::pin(skew.behind)?;
            wait::spin(ms(10));
            Ok(())
        };
        let _hog = busy.then(|| Child::repeat(hog)).transpose()?;
        for cpu in skew.cpus().repeat(20) {
            cpu::pin(cpu)?;
            wait::spin(ms(5));
        }
    }
    instance.write("tracing_on", "0")?;
    let mut steps = [0; 5];
    for cpu in skew.cpus() {
        let records = sync::records(&instance, cpu)?;
        let first = records
            .iter()
            .position(|record| record.reason == sync::REQUESTED);
        for pair in records[first.context("no first record")?..].windows(2) {
            let (a, b) = (pair[0], pair[1]);
            let follows = b.seq == a.seq.wrapping_add(1) && b.offset == a.offset + b.step;
            ensure!(
                follows && b.raw >= a.raw && b.mono >= a.mono + a.span,
                "CPU {cpu}: {a:?}, then {b:?}"
            );
            steps[usize::from(b.reason)] += u32::from(b.step > 0);
        }
    }
    note!("steps by reason: {steps:?}");
    ensure!(matches!(steps, [0, 0, _, 0, _]), "steps have other reasons");
    ensure!(steps[2] > 0 && steps[4] > 0, "steps are missing");
    Ok(())
}
