// SPDX-License-Identifier: GPL-2.0

//! `--diff` finds a tenth more work and a tenth less, and no change between two runs of the same.
//! Few large reads are as much worse than many small ones as perf says.

use crate::Test;
use testlib::{
    prelude::*,
    programs::{self, read_zeros},
    sandbox::Skip,
    trace,
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(1800).disruptive();

fn run() -> Result<()> {
    ensure!(emulator::counts_instructions(), Skip("needs -icount"));
    module::load()?;
    cpu::pin(cpu::first())?;
    for program in programs::thorough() {
        (program.run)(program.turns / 10)?;
        for (name, tenths) in [("old", 10), ("none", 10), ("more", 11), ("less", 9)] {
            trace::record(name, "", || (program.run)(program.turns / 10 * tenths))?;
        }
        for expected in ["none", "more", "less"] {
            let diff = trace::json(&format!("{expected} --diff old"))?;
            let (ratio, margin) = (ratio(&diff), &diff["margin_cycles"]);
            note!(
                "{}, {expected}: {ratio:.3} times, margin {margin}",
                program.name
            );
            ensure!(diff["change"] == expected, "it says {}", diff["change"]);
            let rows = diff["functions"].as_array().context("no functions")?;
            let is_wrong = |change: &serde_json::Value| change != "none" && change != expected;
            let wrong = |row: &&serde_json::Value| {
                is_wrong(&row["self_change"]) || is_wrong(&row["total_change"])
            };
            if let Some(row) = rows.iter().find(wrong) {
                bail!("{row}");
            }
        }
    }
    sizes()
}

fn ratio(diff: &serde_json::Value) -> f64 {
    let total = |side: &str| diff[side]["total_cycles"].as_f64().unwrap_or(f64::NAN);
    total("new") / total("old")
}

fn sizes() -> Result<()> {
    let counter = Attr::cycles().kernel_only().on_thread()?;
    let count = |work: &dyn Fn() -> Result<()>| {
        let before = counter.count()?.context("no counter")?;
        work()?;
        anyhow::Ok((counter.count()?.context("no counter")? - before) as f64)
    };
    let entry = count(&|| {
        // SAFETY: There is no such system call.
        (0..1000).for_each(|_| _ = unsafe { nix::libc::syscall(-1) });
        Ok(())
    })?;
    let small = count(&|| read_zeros(10_000, 64))? - 10.0 * entry;
    let large = count(&|| read_zeros(1000, 65536))? - entry;
    drop(counter);
    trace::record("small", "", || read_zeros(10_000, 64))?;
    trace::record("large", "", || read_zeros(1000, 65536))?;
    let diff = trace::json("large --diff small")?;
    let (ours, theirs) = (ratio(&diff), large / small);
    note!("large reads cost {ours:.2} times as much; perf says {theirs:.2}");
    ensure!(
        diff["change"] == "more" && (ours / theirs - 1.0).abs() < 0.15,
        "that is wrong"
    );
    Ok(())
}
