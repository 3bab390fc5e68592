// SPDX-License-Identifier: GPL-2.0

//! When a pinned event holds the usual counter, the clock takes another, and both count.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    let cpu = cpu::last();
    module::load()?;
    let usual = status::counter_index(cpu)?;
    module::unload()?;

    let holder = Attr::cycles().pinned().on_cpu(cpu)?;
    module::load()?;
    let taken = status::counter_index(cpu)?;
    note!("counter {taken} in place of {usual}");
    ensure!(taken != usual, "the clock claims the holder's counter");
    let before = holder.count()?;
    Watch::new(cpu)?.expect_counting()?;
    ensure!(
        before.is_some() && holder.count()? > before,
        "the holder stopped counting"
    );
    Ok(())
}
