// SPDX-License-Identifier: GPL-2.0

//! The page comes and goes while the clock is read from the PMU's interrupt, the function tracer
//! and a thread that hops between CPUs. None of them sees it decrease.

use testlib::{
    forged::Forged,
    prelude::*,
    sampling::{expect_between, expect_within},
    steady::Steady,
};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem, Need::Pmu]);

fn run() -> Result<()> {
    let forged = Forged::new()?;
    module::load()?;
    let (clock, all, period) = (
        Device::open(KVM_HOST)?,
        cpu::online(),
        2 * pmu::speed(wait::spin)?,
    );
    let before = clock.read()?;
    let mut steady = Steady::new()?;
    let hopper = Child::repeat(|| {
        all.iter()
            .try_for_each(|&cpu| cpu::pin(cpu).and_then(|()| steady.read()).map(drop))
    })?;
    let event = Attr::cycles()
        .period(period)
        .clock(clock.id())
        .on_cpu(cpu::last())?;
    let (mut ring, instance) = (event.ring()?, Instance::on(KVM_HOST)?);
    instance.write(
        "set_ftrace_filter",
        "pci_* vunmap* synchronize_rcu* ktime_get*",
    )?;
    instance.write("current_tracer", "function")?;
    for _ in 0..10 {
        forged.set_bound(false)?;
        wait::sleep(ms(10));
        forged.set_bound(true)?;
    }
    event.set_enabled(false)?;
    instance.write("tracing_on", "0")?;
    hopper.kill()?;
    let after = clock.read()?;
    expect_between(&ring.records()?, before, after)?;
    for cpu in all {
        expect_within(before, &instance.stamps(cpu)?, after).context(format!("CPU {cpu}"))?;
    }
    forged.expect_followed()
}
