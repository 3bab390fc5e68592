// SPDX-License-Identifier: GPL-2.0

//! Threads make, switch, snapshot and remove instances at once, and the module keeps count.

use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Tracing("snapshot")]).timeout(300);

const THREADS: usize = 4;
const EACH: usize = 6;

fn churn(thread: usize, shared: &Instance) -> Result<Vec<Instance>> {
    let mut kept = Vec::new();
    for round in 0..EACH {
        let name = CYCLE_CLOCKS[(thread + round) % 2];
        let instance = Instance::on(name)?;
        instance.write("buffer_size_kb", "8")?;
        shared.select([CYCLES, "mono", RAW, "counter"][(thread + round) % 4])?;
        instance.mark("here")?;
        instance.write("snapshot", "1")?;
        instance.printed_stamp("snapshot", "here")?;
        instance.expect_clock(name)?;
        if round % 3 != 0 {
            instance.select(CYCLES)?;
            kept.push(instance);
        }
    }
    Ok(kept)
}

fn run() -> Result<()> {
    module::load()?;
    let shared = Instance::new()?;
    let cpus = Vec::from_iter(cpu::online().into_iter().cycle().take(THREADS));
    let kept = cpu::on_each(&cpus, |thread| churn(thread, &shared))?;
    shared.select("local")?;
    let count: usize = kept.iter().map(Vec::len).sum();
    status::expect("pmu_cycles.trace_buffers", &(2 * count).to_string())?;
    status::expect("pmu_cycles_raw.trace_buffers", "0")?;
    status::expect("probes.missed", "0")?;
    drop(kept);
    module::unload()
}
