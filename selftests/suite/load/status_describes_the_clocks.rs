// SPDX-License-Identifier: GPL-2.0

//! After a load, both clocks count on every CPU, and the status says so and holds no counts.

use crate::Test;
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
    for cpu in cpu::online() {
        status::expect_both(&format!("cpu{cpu}"), "counting")?;
        status::number(&format!("counter.cpu{cpu}.index"))?;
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
