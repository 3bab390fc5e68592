// SPDX-License-Identifier: GPL-2.0

//! `--graph` with `--perf` gives one file. trace-cmd reads its calls, the export has its samples
//! among them, and `convert` gives the samples to stock perf. perf's own work is in no row.

use testlib::{
    prelude::*,
    profile::{self, run as output},
    throttle,
    trace::{self, Report},
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600);

const DD: &str = "dd if=/dev/zero of=/dev/null bs=1M count=20";

fn run() -> Result<()> {
    module::load()?;
    undo::set(throttle::SHARE, "25")?;
    let rate = file::read(throttle::LIMIT)?;
    let record = format!("pmuclock record -g vfs_read --perf=-c1000003 -o both.dat -- {DD}");
    let (status, _, said) = process::capture(&mut process::command(&record))?;
    ensure!(status.success(), "{said}");
    let left = trace::files();
    ensure!(
        !left.iter().any(|name| name.starts_with("both.dat.")),
        "{left:?}"
    );
    ensure!(
        file::read(throttle::LIMIT)? == rate || said.contains(&format!("from {rate} to")),
        "the kernel lowered its limit on samples, and the recorder said only: {said}"
    );
    trace::expect_same_reading("both.dat")?;
    Report::of("both.dat")?.expect_calls("read_zero", 20)?;
    let rows = output("pmuclock report --csv both.dat")?;
    ensure!(!rows.contains("perf_event_"), "{rows}");

    profile::convert("both.dat -o perf.data")?;
    let stock = output("perf script -i perf.data -F comm")?;
    let timeline = testlib::export::timeline("both.dat")?;
    let (mut reading, mut within, mut all) = (false, 0, 0);
    for line in &timeline {
        match (line.kind.as_str(), line.name.as_str()) {
            ("sample", _) => (all, within) = (all + 1, within + usize::from(reading)),
            (kind, "read_zero") => reading = kind == "call",
            _ => {}
        }
    }
    note!("{within} of {all} samples lie within read_zero");
    let of_dd = stock.lines().filter(|line| line.trim() == "dd").count();
    ensure!(
        all == stock.lines().count() && of_dd >= within && within >= 10,
        "{stock}"
    );
    Ok(())
}
