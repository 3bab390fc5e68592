// SPDX-License-Identifier: GPL-2.0

//! `--diff` finds a tenth more work and a tenth less, and no change between two runs of the same.
//! Few large reads are as much worse than many small ones as perf says.

use testlib::{
    prelude::*,
    programs::{self, read_zeros, Program},
    trace,
    truth::{Kernel, Truth},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount])
    .timeout(1800)
    .disruptive();

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    for program in programs::thorough()? {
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
            ensure!(!rows.is_empty(), "the difference has no rows");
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
    let kernel = Kernel::read()?;
    let cycles = |name, turns, run: fn(usize) -> Result<()>| {
        let (visible, _) = Truth::of(&Program { name, run, turns }, &kernel)?.visible();
        trace::record(name, "", || run(turns)).map(|()| visible)
    };
    let small = cycles("small", 10_000, |times| read_zeros(times, 64))?;
    let large = cycles("large", 1000, |times| read_zeros(times, 65536))?;
    let diff = trace::json("large --diff small")?;
    let (ours, theirs) = (ratio(&diff), large / small);
    note!("large reads cost {ours:.2} times as much; perf says {theirs:.2}");
    ensure!(
        diff["change"] == "more" && (ours / theirs - 1.0).abs() < 0.15,
        "that is wrong"
    );
    Ok(())
}
