// SPDX-License-Identifier: GPL-2.0

//! When KVM says that it hands the PMU to its guests, the clock leaves their cycles out, whichever
//! module loads first. A module in selftests/modules says that in KVM's place.

use super::r3_guest_cycles::rate_in_guest;
use testlib::{module::TestModule, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::Pmu]);

fn load_kvm(mediated: char) -> Result<TestModule> {
    ensure!(
        !file::exists("/sys/module/kvm_intel"),
        Skip("needs a machine with no real kvm_intel")
    );
    TestModule::load("kvm_intel", &format!("enable_mediated_pmu={mediated}"))
}

fn expect_excluded(included: u64) -> Result<()> {
    status::expect("guest_cycles", "mediated")?;
    status::expect_both("state", "counting")?;
    let rate = rate_in_guest()?;
    ensure!(
        rate < included / 3,
        "{rate} of {included} cycles per microsecond were counted"
    );
    Ok(())
}

fn run() -> Result<()> {
    module::load()?;
    drop(load_kvm('N')?);
    status::expect("guest_cycles", "included")?;
    let (included, mut watch) = (rate_in_guest()?, Watch::new(cpu::last())?);
    let _kvm = load_kvm('Y')?;
    watch.expect_counting()?;
    expect_excluded(included)?;
    drop(watch);
    module::unload()?;
    module::load()?;
    expect_excluded(included)
}
