// SPDX-License-Identifier: GPL-2.0

//! Events may share a group or a ring if they share a clock, by whichever descriptor, and only then.

use testlib::prelude::*;
use testlib::sampling::expect_between;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::last())?;
    let (clock, same, raw) = (
        Device::open(CYCLES)?,
        Device::open(CYCLES)?,
        Device::open(RAW)?,
    );
    let attr = Attr::cpu_clock();
    let leader = attr.clock(clock.id()).disabled().on_thread()?;
    let mut ring = leader.ring()?;
    for other in [
        attr,
        attr.clock(raw.id()),
        attr.clock(nix::libc::CLOCK_MONOTONIC),
    ] {
        refused("a mixed group", other.in_group(&leader), &[Errno::EINVAL])?;
        refused(
            "a mixed ring",
            other.on_thread()?.share_ring(&leader),
            &[Errno::EINVAL],
        )?;
    }
    let member = attr.period(2_000_000).clock(same.id()).in_group(&leader)?;
    member.share_ring(&leader)?;
    status::expect("pmu_cycles.perf_events", "2")?;
    status::expect("pmu_cycles_raw.perf_events", "0")?;

    let before = clock.read()?;
    leader.set_enabled(true)?;
    wait::spin(ms(50));
    leader.set_enabled(false)?;
    expect_between(&ring.records()?, before, clock.read()?)
}
