// SPDX-License-Identifier: GPL-2.0

//! QEMU's own walk of an x86 guest's page tables finds the page cached, on any kernel.

use testlib::nested::{Guest, Options};
use testlib::{joint, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::Guest]).timeout(900).disruptive();

fn run() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), Skip("only x86 has MTRRs"));
    module::load()?;
    let mut guest = Guest::boot(Options::default())?;
    guest.await_status("kvm_host.state", "synchronised")?;
    let start = guest.call((), |()| {
        let list = file::read(joint::config_space()?.replace("config", "resource"))?;
        Ok(list.lines().nth(2).context("no memory")?[2..18].to_owned())
    })?;
    // A line has a virtual and a physical address, and flags, in which C and T turn caching off.
    let tables = guest.info("tlb")?;
    let entries = Vec::from_iter(
        tables
            .lines()
            .filter(|line| line.contains(&format!(": {start} "))),
    );
    note!("{entries:?}");
    ensure!(!entries.is_empty() && !entries.iter().any(|line| line.contains(['C', 'T'])));
    Ok(())
}
