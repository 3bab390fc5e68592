// SPDX-License-Identifier: GPL-2.0

//! A JIT that stamps in cycles puts two functions at one address in turn, compiling on one CPU and
//! running on another. Each sample gets the right name, and unlike clocks are never mixed.

use testlib::{prelude::*, profile};

pub const TEST: Test = Test::new(run, profile::NEEDS)
    .and(&[Need::Program(JIT)])
    .timeout(240);

const JIT: &str = "pmuclock-example-jit";

fn run() -> Result<()> {
    cpu::allow(&skew::load()?.cpus())?;
    let said = process::output(profile::record("cycles.data", "-e cpu-clock:u -F 1000").arg(JIT))?;
    let code = u64::from_str_radix(said.trim().trim_start_matches("code at 0x"), 16)?;
    profile::convert("cycles.data -o mono.data")?;
    profile::run("perf inject --jit -i mono.data -o jit.data")?;
    let mut counts = [0; 2];
    for line in profile::run("perf script -i jit.data -F ip,sym")?.lines() {
        let (ip, name) = line.trim().split_once(' ').context("no symbol")?;
        let half = (u64::from_str_radix(ip, 16)?.wrapping_sub(code) / 64) as usize;
        if let Some(right) = ["function_a", "function_b"].get(half) {
            ensure!(name == *right, "{line} is in {right}");
            counts[half] += 1;
        }
    }
    note!("samples in each function, all named rightly: {counts:?}");
    ensure!(
        counts.iter().all(|&count| count >= 4),
        "too few samples to tell"
    );

    profile::refused(
        "pmuclock convert cycles.data -o raw --clock mono_raw",
        &["on pmu_cycles", "on mono_raw"],
    )?;
    profile::convert("cycles.data -o raw --clock mono_raw --no-jit")?;
    profile::run(&format!(
        "perf record -B -N --no-bpf-event -k mono -o plain.data {JIT} pmu_cycles 1"
    ))?;
    profile::refused(
        "pmuclock convert plain.data -o out",
        &["is on mono,", "is on pmu_cycles"],
    )?;
    process::output(profile::record("unlike.data", "").args([JIT, RAW, "1"]))?;
    profile::refused(
        "pmuclock convert unlike.data -o out",
        &["is on pmu_cycles_raw", "is on pmu_cycles,"],
    )
}
