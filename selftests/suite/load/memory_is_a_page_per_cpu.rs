// SPDX-License-Identifier: GPL-2.0

//! A loaded module in use holds at most a page per CPU, beyond perf's own event.
//!
//! The figure is an upper bound. It takes in all the per-CPU memory that the load allocates, perf's
//! too, and spreads the module's fixed heap over the CPUs.

use std::collections::HashMap;
use testlib::perf::page_size;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Tracing("events/percpu")]);

/// Allocators that work for the module: Rust's, and that of its return probes.
const OURS: [&str; 5] = ["=_R", "=rust_", "[pmuclock]", "=objpool", "=rethook"];

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(key))
}

/// The bytes that were allocated, by the field `size`, and that no `free` event took back.
fn live<'a>(lines: impl Iterator<Item = &'a str>, free: &str, size: &str) -> usize {
    let mut sizes = HashMap::new();
    for line in lines {
        if line.contains(free) {
            sizes.remove(&field(line, "ptr="));
        } else if let Some(size) = field(line, size).and_then(|size| size.parse::<usize>().ok()) {
            sizes.insert(field(line, "ptr="), size);
        }
    }
    sizes.values().sum()
}

fn run() -> Result<()> {
    let instance = Instance::new()?;
    instance.write("set_event_pid", &std::process::id().to_string())?;
    instance.write(
        "set_event",
        "percpu_alloc_percpu percpu_free_percpu kmalloc kfree\n",
    )?;
    module::load()?;
    let _users = (Device::open(CYCLES)?, Device::open(RAW)?);
    instance.write("tracing_on", "0")?;

    let trace = instance.read("trace")?;
    let per_cpu = trace.lines().filter(|line| line.contains(" percpu_"));
    let per_cpu = live(per_cpu, " percpu_free_percpu:", "size=");
    let ours =
        |line: &&str| line.contains(" kfree:") || OURS.iter().any(|site| line.contains(site));
    let heap = live(trace.lines().filter(ours), " kfree:", "bytes_alloc=");
    let cpus = cpu::list("possible").len();
    let each = per_cpu + heap / cpus;
    note!("{each} bytes for each of {cpus} CPUs: {per_cpu} per-CPU, and a share of {heap} on the heap");
    note!(
        "code and static data: {} bytes",
        file::read("/sys/module/pmuclock/coresize")?
    );
    ensure!(
        per_cpu > 0 && heap > 0,
        "the trace missed the module's allocations"
    );
    ensure!(each <= page_size(), "more than a page");
    Ok(())
}
