// SPDX-License-Identifier: GPL-2.0

//! When the disk fills, one file is left. It opens, has what fitted, and says why it ends.

use nix::mount::{mount, umount, MsFlags};
use std::fs;
use testlib::{
    prelude::*,
    profile,
    trace::{self, Report},
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(900).disruptive();

const BUSY: &str = "dd if=/dev/zero of=/dev/null bs=1 status=none";

fn run() -> Result<()> {
    module::load()?;
    fs::create_dir("small")?;
    mount(
        Some("none"),
        "small",
        Some("tmpfs"),
        MsFlags::empty(),
        Some("size=16M"),
    )?;
    let result = trace().and_then(|()| profile());
    umount("small")?;
    result
}

/// Records a program that fills the disk after a while, and then goes on.
fn record(options: &str, busy: &str) -> Result<()> {
    let script = format!(
        "{busy}; fallocate -l $(($(stat -f -c %a*%S small) - 40000)) small/other; {busy}; {busy}"
    );
    let mut record = process::command("pmuclock record -o small/out");
    let (status, _, said) = process::capture(record.args([options, "--", "sh", "-c", &script]))?;
    ensure!(
        !status.success() && said.contains("the disk filled"),
        "{status}: {said}"
    );
    let files = file::names("small");
    ensure!(files == ["other", "out"], "it left {files:?}");
    Ok(fs::remove_file("small/other")?)
}

fn trace() -> Result<()> {
    record("--graph=vfs_read", &format!("{BUSY} count=10000"))?;
    let report = Report::of("small/out")?;
    let calls = report.row("vfs_read")?["calls"];
    note!("{calls} calls fitted; {}", report.warnings);
    ensure!((10_000..30_000).contains(&calls) && report.warnings.contains("the disk filled"));
    trace::expect_same_reading("small/out")?;
    Ok(fs::remove_file("small/out")?)
}

fn profile() -> Result<()> {
    record(
        "--perf=-B -N --no-bpf-event -g -m8 -e cycles -c 200003",
        &format!("{BUSY} count=100000"),
    )?;
    let samples = profile::run("perf script -G -F cpu -i small/out")?
        .lines()
        .count();
    note!("{samples} samples fitted");
    let mut convert = process::command("pmuclock convert small/out -o time");
    let (status, _, said) = process::capture(&mut convert)?;
    ensure!(
        samples > 100 && status.success() && said.contains("the disk filled"),
        "{said}"
    );
    Ok(())
}
