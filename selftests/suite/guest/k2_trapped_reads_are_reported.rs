// SPDX-License-Identifier: GPL-2.0

//! Where KVM says that it traps its guests' counter, so does the status on both sides, and the clock
//! is still right. `reads_cause_no_exits` expects that they say nothing elsewhere.

use testlib::nested::{stamper::Way, trips::Trips, Guest, Options};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::TwoCpus])
    .timeout(1500)
    .disruptive();

fn run() -> Result<()> {
    let log = process::output(&mut process::command("dmesg"))?;
    ensure!(
        log.contains("trapping virtual timer"),
        Skip("needs a KVM that traps the counter")
    );
    module::load()?;
    let mut guest = Guest::boot(Options::default())?;
    guest.await_status("kvm_host.state", "synchronised")?;
    let said = guest.call((), |()| status::get("kvm_host.trapped"))?;
    note!("{said}");
    status::expect("host.trapped", &said)?;
    let report = process::output(&mut process::command("pmuclock status"))?;
    ensure!(report.contains(&said), "{report}");
    Trips::new(100, Way::Read)
        .expect_inside(&mut guest, "trapped")
        .map(drop)
}
