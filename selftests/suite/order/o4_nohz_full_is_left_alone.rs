// SPDX-License-Identifier: GPL-2.0

//! O4: a `nohz_full` CPU takes no more interrupts while other CPUs use `pmu_cycles`.

use testlib::prelude::*;
use testlib::traffic;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::NohzFull]);

/// Long enough that an interrupt at each of the module's retries would show.
const WINDOW: u64 = 3000;

fn interrupts(cpu: usize) -> Result<u64> {
    let column = 1 + cpu::online()
        .iter()
        .take_while(|&&other| other != cpu)
        .count();
    let table = file::read("/proc/interrupts")?;
    let counts = table
        .lines()
        .filter_map(|line| line.split_whitespace().nth(column)?.parse::<u64>().ok());
    let sum = counts.sum();
    ensure!(sum > 0, "CPU {cpu} has no interrupts in:\n{table}");
    Ok(sum)
}

/// The count of the quietest window in three, as the rest of the system interrupts at times.
fn quietest(cpu: usize, enough: u64) -> Result<u64> {
    let mut least = u64::MAX;
    wait::sleep(ms(500));
    for _ in 0..3 {
        let before = interrupts(cpu)?;
        wait::sleep(ms(WINDOW));
        least = least.min(interrupts(cpu)? - before);
        if least <= enough {
            break;
        }
    }
    Ok(least)
}

fn run() -> Result<()> {
    let isolated = cpu::list("nohz_full")[0];
    cpu::pin(cpu::first())?;
    let _spinner = Child::fork(|| {
        cpu::pin(isolated)?;
        loop {
            std::hint::black_box(());
        }
    })?;
    let _switches = traffic::wakeups()?;
    let unloaded = quietest(isolated, 0)?;
    module::load()?;
    let instance = Instance::on(CYCLES)?;
    instance.enable("sched/sched_switch")?;
    let in_use = quietest(isolated, unloaded)?;
    note!("interrupts in {WINDOW} ms: {unloaded} unloaded, {in_use} with pmu_cycles in use");
    if unloaded > 30 {
        bail!(Skip("the tick does not stop on the nohz_full CPU"));
    }
    ensure!(
        in_use <= unloaded + 1,
        "the module interrupts CPU {isolated}"
    );
    Ok(())
}
