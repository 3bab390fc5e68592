// SPDX-License-Identifier: GPL-2.0

//! After a load, both clocks count on every CPU, and the status says so and holds no counts.
//! Its keys are those of selftests/fixtures/status-keys.

use std::collections::BTreeSet;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    status::expect("format", "1")?;
    status::expect("probes", "armed")?;
    status::expect("unload", "allowed")?;
    status::expect_both("state", "counting")?;
    ensure!(
        status::get("guest_cycles")? != "excluded",
        "guests are excluded unasked"
    );
    let idle = file::read(status::FILE)?;
    expect_keys(&idle)?;
    for cpu in cpu::online() {
        status::expect_both(&format!("cpu{cpu}"), "counting")?;
        status::counter_index(cpu)?;
        Watch::new(cpu)?.expect_counting()?;
    }
    ensure!(
        file::read(status::FILE)? == idle,
        "the status changes as the clock runs"
    );
    module::unload()?;

    module::load_with(c"exclude_guest=1")?;
    status::expect("guest_cycles", "excluded")?;
    Watch::new(cpu::first())?.expect_counting()
}

fn expect_keys(status: &str) -> Result<()> {
    let listed = include_str!("../../fixtures/status-keys").lines();
    let mut known = BTreeSet::new();
    for key in listed.filter(|line| !line.starts_with('#')) {
        for clock in [CYCLES, RAW, KVM_HOST, INSTRUCTIONS] {
            for cpu in cpu::list("possible") {
                let key = key.replace("CLOCK", clock).replace('N', &cpu.to_string());
                ensure!(
                    key.ends_with('?') || status::get(&key).is_ok(),
                    "{key} is missing"
                );
                known.insert(key.replace('?', ""));
            }
        }
    }
    let mut keys = status.lines().filter_map(|line| line.split(':').next());
    let new = keys.find(|&key| !known.contains(key));
    ensure!(new.is_none(), "{new:?} is not in the list of keys");
    Ok(())
}
