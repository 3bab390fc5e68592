// SPDX-License-Identifier: GPL-2.0

//! The cycles on a real trace's slices add up to the report's, for every function.

use std::collections::BTreeMap;
use testlib::{
    export,
    prelude::*,
    trace::{self, Recorder, Report},
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(400);

fn run() -> Result<()> {
    module::load()?;
    let recorder = Recorder::of_self("--graph do_nanosleep -o trace.dat")?;
    for cpu in cpu::online().repeat(3) {
        cpu::pin(cpu)?;
        wait::sleep(ms(3));
    }
    recorder.stop()?;

    let mut totals = BTreeMap::<_, [i64; 3]>::new();
    for line in export::timeline("trace.dat")? {
        if line.kind == "return" && line.note("context") == Some("\"task\"") {
            let once = line.signed("cycles_once").or(line.signed("cycles"))?;
            let sums = totals.entry(line.name.clone()).or_default();
            *sums = [
                sums[0] + 1,
                sums[1] + line.signed("self_cycles")?,
                sums[2] + once,
            ];
        }
    }
    ensure!(
        totals.contains_key("do_nanosleep") && totals.len() > 10,
        "{totals:?}"
    );
    let report = Report::of("trace.dat")?;
    for (function, sums) in &totals {
        let row = report.row(function)?;
        let theirs = ["calls", "self_cycles", "total_cycles"].map(|column| row[column]);
        ensure!(
            sums.map(|sum| sum.max(0) as u64) == theirs,
            "{function}: {sums:?} in the export, {theirs:?} in the report"
        );
    }
    note!("{} functions agree", totals.len());
    Ok(())
}
