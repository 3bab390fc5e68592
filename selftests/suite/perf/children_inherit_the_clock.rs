// SPDX-License-Identifier: GPL-2.0

//! An inherited event stamps with its parent's clock, and ends with its parent.

use testlib::prelude::*;
use testlib::sampling::expect_between;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::last())?;
    let clock = Device::open(CYCLES)?;
    let before = clock.read()?;
    let attr = Attr::cpu_clock()
        .period(2_000_000)
        .clock(clock.id())
        .inherit();
    let event = attr.on_thread_at(cpu::last())?;
    let mut ring = event.ring()?;

    // The child gives up its copies of the descriptors, so that only its inherited event is left.
    let mut held = Some((clock, event));
    let child = Child::fork(|| {
        drop(held.take());
        loop {
            wait::spin(ms(10));
        }
    })?;
    let mut samples = Vec::new();
    wait::until("the child's samples", || {
        samples.extend(
            ring.records()?
                .into_iter()
                .filter(|r| r.pid != std::process::id()),
        );
        Ok(samples.len() > 20)
    })?;
    expect_between(&samples, before, Device::open(CYCLES)?.read()?)?;
    status::expect("pmu_cycles.perf_events", "1")?;

    drop((ring, held));
    module::unload()?;
    // A stale clock would now be called at the child's next sample.
    wait::sleep(ms(50));
    child.kill()
}
