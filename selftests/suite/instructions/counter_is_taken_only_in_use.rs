// SPDX-License-Identifier: GPL-2.0

//! `pmu_instructions` holds a counter only while something uses it, and says when it gets none.

use testlib::prelude::*;
use testlib::rings;

pub const TEST: Test = Test::new(run, &[Need::Instructions]);

const STATE: &str = "pmu_instructions.state";

/// Takes every counter that can count instructions on this CPU.
fn take_all(cpu: usize) -> Result<Vec<Event>> {
    let attr = Attr::hardware(rings::INSTRUCTIONS).pinned();
    let mut taken = Vec::new();
    loop {
        let event = attr.on_cpu(cpu)?;
        if event.count()?.is_none() {
            return Ok(taken);
        }
        taken.push(event);
    }
}

fn run() -> Result<()> {
    module::load()?;
    let free = || Ok::<_, anyhow::Error>(take_all(cpu::last())?.len());
    let idle = free()?;
    let expect_taken_by = |user: Box<dyn std::any::Any>| {
        status::expect(STATE, "counting")?;
        ensure!(free()? == idle - 1, "it does not hold just one counter");
        drop(user);
        status::wait_for(STATE, "idle")?;
        wait::until("the counter is free", || Ok(free()? == idle))
    };
    status::expect(STATE, "idle")?;
    expect_taken_by(Box::new(Device::open(INSTRUCTIONS)?))?;
    expect_taken_by(Box::new(Instance::on(INSTRUCTIONS)?))?;

    let hogs = Result::<Vec<_>>::from_iter(cpu::online().into_iter().map(take_all))?;
    refused("an open", Device::open(INSTRUCTIONS), &[Errno::EBUSY])?;
    let _instance = Instance::on(INSTRUCTIONS)?;
    status::expect(STATE, "unavailable")?;
    let reason = status::explanation(INSTRUCTIONS)?;
    ensure!(reason.contains("full"), "that is not the reason");
    drop(hogs);
    status::wait_for(STATE, "counting").map(drop)
}
