// SPDX-License-Identifier: GPL-2.0

//! When KVM says that it hands the PMU to its guests, the clock leaves their cycles out, whichever
//! module loads first. selftests/stand-in says that in KVM's place.

use super::r3_guest_cycles::rate_in_guest;
use crate::Test;
use std::{env, process::Command};
use testlib::{prelude::*, sandbox::Skip};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::Pmu]);

struct StandIn;

impl StandIn {
    fn load(mediated: char) -> Result<Self> {
        let path =
            env::var_os("PMUCLOCK_STAND_IN").filter(|_| !file::exists("/sys/module/kvm_intel"));
        let path = path.context(Skip("needs $PMUCLOCK_STAND_IN, and no real kvm_intel"))?;
        let parameter = format!("enable_mediated_pmu={mediated}");
        process::output(Command::new("insmod").arg(path).arg(parameter)).map(|_| Self)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = process::output(Command::new("rmmod").arg("kvm_intel"));
    }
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
    drop(StandIn::load('N')?);
    status::expect("guest_cycles", "included")?;
    let (included, mut watch) = (rate_in_guest()?, Watch::new(cpu::last())?);
    let _kvm = StandIn::load('Y')?;
    watch.expect_counting()?;
    expect_excluded(included)?;
    drop(watch);
    module::unload()?;
    module::load()?;
    expect_excluded(included)
}
