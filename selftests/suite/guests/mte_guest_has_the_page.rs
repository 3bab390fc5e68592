// SPDX-License-Identifier: GPL-2.0

//! KVM takes the page for a VM with memory tagging, and the guest reads its host's time from it.

use testlib::nested::{stamper::Way, trips::Trips, Guest, Options};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::TwoCpus])
    .timeout(1500)
    .disruptive();

fn has_mte() -> Result<bool> {
    Ok(file::read("/proc/cpuinfo")?
        .split_whitespace()
        .any(|word| word == "mte"))
}

fn run() -> Result<()> {
    ensure!(has_mte()?, Skip("needs a CPU with MTE"));
    module::load()?;
    let mut guest = Guest::boot(Options {
        qemu: &["-M", "mte=on"],
        ..Options::default()
    })?;
    ensure!(guest.call((), |()| has_mte())?, "the guest has no MTE");
    guest.await_status("kvm_host.state", "synchronised")?;
    Trips::new(100, Way::Read)
        .expect_inside(&mut guest, "with MTE")
        .map(drop)
}
