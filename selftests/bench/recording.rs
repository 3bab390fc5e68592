// SPDX-License-Identifier: GPL-2.0

//! What `pmuclock record`, `report` and `export` take, on a usual recording and on ten times as much.

use crate::measure::{self, usage, Table, Usage};
use testlib::{prelude::*, profile, programs::read_zeros, trace};

const COMMANDS: [&str; 3] = ["record", "report", "export"];
const MEMORY_LIMIT_KB: f64 = 300_000.0;

/// The number of events, and each command's usage. Nothing is folded, so that events grow with reads.
fn measure_all(reads: usize) -> Result<(f64, [Usage; 3])> {
    let options = "--no-fold --graph vfs_read";
    let run = |line: &str| usage(|| profile::run(line).map(drop));
    let usages = [
        usage(|| trace::record("trace.dat", options, || read_zeros(reads, 64)))?,
        run("pmuclock report")?,
        run("pmuclock export trace.dat -o timeline")?,
    ];
    std::fs::remove_file("timeline")?;
    let report = trace::json("trace.dat")?;
    ensure!(report["whole"] == true, "{}", report["warnings"]);
    Ok((report["events"].as_f64().context("no events")?, usages))
}

pub fn run() -> Result<()> {
    module::load()?;
    let (usual, large) = (measure_all(20_000)?, measure_all(200_000)?);
    for (i, command) in COMMANDS.into_iter().enumerate() {
        let (small, big) = (&usual.1[i], &large.1[i]);
        let mut table = Table::new(&format!("per event of {command}"));
        table.row("usual", small.nanoseconds / usual.0);
        table.row("ten times as much", big.nanoseconds / large.0);
        println!(
            "  peak memory: {} kB for {} events, and {} kB for {}",
            small.peak_kb, usual.0, big.peak_kb, large.0
        );
        ensure!(big.peak_kb < MEMORY_LIMIT_KB, "target missed: under 300 MB");
        let in_proportion = table.percent("ten times as much") < 10.0;
        measure::target("time in proportion to the file", in_proportion)?;
        measure::target(
            "memory that does not grow",
            big.peak_kb < 1.2 * small.peak_kb,
        )?;
    }
    Ok(())
}
