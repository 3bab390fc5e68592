// SPDX-License-Identifier: GPL-2.0

//! No setting that another tool left behind changes a recording, and each is as it was afterwards.
//! One that changes meanwhile ends the recording. A function that was named is never folded.

use testlib::{
    prelude::*,
    profile::{self, refused},
    trace::{self, work, Recorder, Report, WORK},
    tracefs::{self, path},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount])
    .timeout(900)
    .disruptive();

const LEFT: [(&str, &str); 10] = [
    ("max_graph_depth", "1"),
    ("tracing_thresh", "100000"),
    ("tracing_cpumask", "0"),
    ("options/stacktrace", "1"),
    ("options/markers", "0"),
    ("options/function-trace", "0"),
    ("options/funcgraph-irqs", "0"),
    ("options/overwrite", "0"),
    ("/proc/sys/kernel/ftrace_enabled", "0"),
    ("/proc/sys/kernel/kptr_restrict", "2"),
];

/// The median and the error of a call, and how many functions were seen.
fn measure() -> Result<(u64, u64, usize)> {
    let calls = || (0..20).try_for_each(|_| work(&mut [0; 512]));
    trace::record("trace.dat", &format!("-g {WORK} --no-fold"), calls)?;
    let report = Report::of("trace.dat")?;
    let row = report.expect_calls(WORK, 20)?;
    let json = trace::json("trace.dat")?;
    let rows = json["functions"].as_array().into_iter().flatten();
    let count = rows.filter(|row| row["calls"].as_u64() >= Some(20)).count();
    Ok((row["median_cycles"], row["total_error_cycles"] / 20, count))
}

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    let clean = measure()?;
    named_functions_stay()?;

    let recorder = Recorder::of_self(&format!("-g {WORK} -o changed"))?;
    work(&mut [0; 64])?;
    undo::set(&path("max_graph_depth"), "2")?;
    let (status, said) = recorder.wait()?;
    let warnings = Report::of("changed")?.warnings;
    let is_told = [&said, &warnings].map(|text| text.contains("changed max_graph_depth"));
    ensure!(
        status.code() == Some(1) && is_told == [true; 2],
        "{said}{warnings}"
    );
    file::write(path("max_graph_depth"), "0")?;

    undo::set(&path("tracing_thresh"), "1")?;
    tracefs::undo_trace_cmd()?;
    profile::run("trace-cmd record -o stock -C pmu_cycles -p function_graph -g vfs_read -F cat /proc/self/status")?;
    refused("pmuclock report stock", &["tracing_thresh"])?;
    profile::run("trace-cmd reset")?;

    // The module's own hooks may keep ftrace from being switched off. Linux 7.3 does not allow
    // that at all, and warns of an attempt.
    let release = file::read("/proc/sys/kernel/osrelease")?;
    let series = release.split('.').take(2).flat_map(str::parse::<u32>);
    let is_always_on = series.ge([7, 3]);
    let left = LEFT
        .iter()
        .filter(|(file, _)| !(is_always_on && file.ends_with("ftrace_enabled")))
        .filter(|(file, value)| undo::set(&path(file), value).is_ok());
    let mut files = Vec::from_iter(left.map(|(file, _)| path(file)));
    ensure!(files.len() >= LEFT.len() - 1, "only {files:?} could be set");
    files.push(path("set_graph_notrace"));
    file::write(path("set_graph_notrace"), "chacha*\n")?;
    let state = || Vec::from_iter(files.iter().map(|path| file::read(path).ok()));
    let (before, result, after) = (state(), measure(), state());
    file::write(path("set_graph_notrace"), "")?;
    let spoilt = result?;
    note!("{clean:?} on a clean machine, and {spoilt:?} after another tool");
    ensure!(before == after, "{before:?} became {after:?}");
    ensure!(
        clean.2 == spoilt.2 && clean.0.abs_diff(spoilt.0) <= clean.1,
        "they differ"
    );
    Ok(())
}

fn named_functions_stay() -> Result<()> {
    let reads = || testlib::programs::read_zeros(20_000, 1);
    trace::record("named", "-g vfs_read -g read_zer*", reads)?;
    let (report, folded) = (Report::of("named")?, &trace::json("named")?["folded"]);
    let is_folded = folded
        .as_array()
        .is_some_and(|list| list.contains(&"rw_verify_area".into()));
    ensure!(
        is_folded && report.row("rw_verify_area").is_err(),
        "it folded {folded}"
    );
    ensure!(
        report.row("read_zero")?["calls"] == 20_000,
        "calls are missing"
    );
    Ok(())
}
