// SPDX-License-Identifier: GPL-2.0

//! `pmuclock convert` beside `perf inject` copying the same file, and on ten times the samples.

use crate::measure::{self, time, Table};
use testlib::{prelude::*, profile};

const MEMORY_LIMIT_KB: f64 = 200_000.0;

pub fn run() -> Result<()> {
    module::load()?;
    let emulated = std::env::var_os("PMUCLOCK_EMULATED").is_some();
    let least = if emulated { 10_000 } else { 200_000 };
    let mut costs = Vec::new();
    for samples in [least, 10 * least] {
        let mut record =
            profile::record(&format!("{samples}"), "-e syscalls:sys_enter_write -m 4096");
        let count = format!("count={samples}");
        process::output(record.args(["dd", "if=/dev/zero", "of=/dev/null", "bs=1", &count]))?;
        let convert = format!("pmuclock convert {samples} -o {samples}.mono");
        let inject = format!("perf inject -i {samples} -o copy");
        let mut table = Table::new(&format!("per sample, of {samples}"));
        // The first runs load the programs.
        time(&inject)?;
        std::fs::remove_file("copy")?;
        table.row("perf inject", time(&inject)? / samples as f64);
        let peak = measure::usage(|| profile::run(&format!("{convert}.first")).map(drop))?.peak_kb;
        println!("  peak memory of pmuclock convert: {peak} kB");
        ensure!(peak < MEMORY_LIMIT_KB, "target missed: under 200 MB");
        costs.push(time(&convert)?);
        table.row("pmuclock convert", costs[costs.len() - 1] / samples as f64);
        measure::target(
            "faster than perf inject",
            table.extra("pmuclock convert") < 0.0,
        )?;
    }
    let growth = costs[1] / costs[0];
    println!("  ten times the samples cost {growth:.1} times as much");
    measure::target("in proportion to the file", growth < 11.0)
}
