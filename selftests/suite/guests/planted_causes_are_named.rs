// SPDX-License-Identifier: GPL-2.0

//! Two guests are recorded at once. A host task takes the first one's CPU for a known time, and a
//! function of the second makes a known number of exits. Every view names each, within 5%.

use nix::{libc, sys::prctl};
use serde_json::Value;
use std::{fs::File, os::unix::fs::FileExt, thread};
use testlib::joint::{self, expect_close, items, sum};
use testlib::trace::{self, Recorder, WORK};
use testlib::{clock, export, nested::Guest, prelude::*, profile};

pub const TEST: Test = Test::new(run, joint::NEEDS).timeout(3000).disruptive();

const READS: u64 = 200;
/// The function that reads a device's configuration, its exits' reason, and their number for a read.
const READER: (&str, &[&str], u64) = match cfg!(target_arch = "x86_64") {
    true => ("pci_conf1_read", &["io", "IO_INSTRUCTION"], 2),
    false => ("pci_generic_config_read", &["DABT_LOW"], 1),
};
const CALLER: &str = "pci_read_config";

fn run() -> Result<()> {
    module::load()?;
    let (mut victim, mut reader) = (joint::boot("1", &[])?, joint::boot("2", &[])?);
    let mut record = joint::record(&mut [&mut victim, &mut reader], "joint.dat")?;
    for function in [WORK, CALLER] {
        record.arg(format!("--guest-options=--buffer-kb 2048 -g {function}"));
    }
    note!("both guests have booted");
    let recorder = Recorder::start(&mut record)?;
    note!("all three machines are being recorded");
    let stolen = steal(&mut victim)?;
    reader.call((), |()| {
        cpu::pin(cpu::last())?;
        let config = File::open(joint::config_space()?)?;
        (0..READS).try_for_each(|_| Ok(config.read_exact_at(&mut [0; 2], 0)?))
    })?;
    note!("both causes are planted");
    let said = recorder.stop()?;
    note!("{said}");
    ensure!(!said.contains("warning"), "{said}");
    // The lab keeps this, for whoever has to look into a failure.
    let _ = std::fs::copy("joint.dat", "/run/out/joint.dat");
    let threads = [
        vec![victim.thread(0)?],
        vec![reader.thread(0)?, reader.thread(1)?],
    ];
    drop((victim, reader));

    let report = joint::exits("joint.dat")?;
    ensure!(
        items(&report["warnings"]).count() == 0,
        "{}",
        report["warnings"]
    );
    for (index, truth) in threads.iter().enumerate() {
        let found = items(&report["guests"][index]["vcpus"]).map(|it| it["host_thread"].as_i64());
        let is_right = found.eq(truth.iter().map(|tid| Some(tid.as_raw().into())));
        ensure!(
            is_right,
            "QEMU has {truth:?}, not {}",
            report["guests"][index]["vcpus"]
        );
    }
    check_exits(&report, stolen)?;
    check_calls(stolen)?;
    check_timeline()
}

/// Keeps a guest busy while a real-time task takes its CPU, and gives how long that task ran.
fn steal(victim: &mut Guest) -> Result<u64> {
    const BUSY: &str = "busy";
    victim.pin(0, &[cpu::last()])?;
    victim.begin((), |()| {
        println!("{BUSY}");
        let (mut bytes, start) = (vec![0; 64 << 10], std::time::Instant::now());
        while start.elapsed() < ms(600) {
            trace::work(&mut bytes)?;
        }
        Ok(())
    })?;
    wait::until("the guest", || Ok(victim.console()?.contains(BUSY)))?;
    let thief = thread::spawn(|| {
        prctl::set_name(c"thief")?;
        cpu::set_policy(libc::SCHED_FIFO, 1)?;
        cpu::pin(cpu::last())?;
        let steal = |_| {
            wait::sleep(ms(13));
            let start = clock::nanoseconds();
            wait::spin(ms(15));
            clock::nanoseconds() - start
        };
        anyhow::Ok((0..12).map(steal).sum())
    });
    let stolen = thief.join().ok().context("a panic")?;
    victim.finish::<()>().and(stolen)
}

fn check_exits(report: &Value, stolen: u64) -> Result<()> {
    let [victim, reader] = [0, 1].map(|index| &report["guests"][index]);
    let thief = &victim["waits"][0];
    ensure!(thief["host_task"] == "thief", "{}", victim["waits"]);
    expect_close(
        "the thief's time",
        sum([thief].into_iter(), "total_ns"),
        stolen,
    )?;

    let (function, reasons, each) = READER;
    let reason =
        items(&reader["reasons"]).find(|row| reasons.iter().any(|it| row["reason"] == *it));
    let reason = reason.with_context(|| format!("{}", reader["reasons"]))?;
    let cause = items(&reason["causes"]).find(|cause| cause["function"] == function);
    let cause = cause.with_context(|| format!("{reason}"))?;
    ensure!(cause["task"] == "init" && cause["pid"] == 1, "{cause}");
    expect_close(
        "the reader's exits",
        sum([cause].into_iter(), "count"),
        READS * each,
    )?;
    let mut servers = items(&reason["servers"]).filter_map(|it| it["function"].as_str());
    ensure!(servers.clone().any(|it| it == "[VMM]"), "{reason}");
    ensure!(servers.any(|it| it.starts_with("kvm_")), "{reason}");
    let mut all = [victim, reader]
        .into_iter()
        .flat_map(|it| items(&it["reasons"]));
    ensure!(
        !all.any(|row| row["reason"] == "rdpmc"),
        "the recording has made exits"
    );
    let mut others = items(&victim["reasons"]).flat_map(|row| items(&row["causes"]));
    ensure!(
        !others.any(|it| it["function"] == function),
        "the other guest has them too"
    );
    Ok(())
}

fn check_calls(stolen: u64) -> Result<()> {
    let row = |guest: u32, function: &str| {
        let json = profile::run(&format!("pmuclock report --json --guest {guest} joint.dat"))?;
        let report: Value = serde_json::from_str(&json)?;
        let row = items(&report["functions"]).find(|row| row["function"] == function);
        row.cloned()
            .with_context(|| format!("guest{guest} has no {function}"))
    };
    let figure = |row: &Value, key| row[key].as_u64().unwrap_or(0);
    let (work, reads) = (row(1, WORK)?, row(2, CALLER)?);
    let waited = figure(&work, "total_wait_ns");
    let parts = waited + figure(&work, "total_ns") + figure(&work, "total_exit_ns");
    ensure!(parts <= figure(&work, "wall_ns"), "{work}");
    ensure!(figure(&reads, "calls") == READS, "{reads}");
    let exits = figure(&reads, "total_exits");
    ensure!(exits >= READS * READER.2, "{reads}");
    note!("{CALLER} has {exits} exits: {reads}");

    let folded = profile::run("pmuclock report --folded joint.dat")?;
    let counts = |words: &[&str]| {
        let lines = folded
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)));
        lines
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum()
    };
    expect_close(
        "the thief in the flame graph",
        counts(&["guest1:", "[waiting: thief]"]),
        stolen,
    )?;
    // The thief may find the guest in an interrupt or in its recorder, and others take the CPU too.
    ensure!(counts(&["guest1:", WORK, "[waiting: thief]"]) > stolen / 13);
    expect_close(
        "its work's waits",
        waited,
        counts(&["guest1:", WORK, "[waiting: "]),
    )?;
    ensure!(counts(&["guest2:", ";init;", CALLER, READER.0, "[exit: ", ";kvm_"]) > 0);
    Ok(())
}

fn check_timeline() -> Result<()> {
    let lines = export::timeline("joint.dat")?;
    let (mut is_inside, mut inside) = (false, 0);
    for line in lines
        .iter()
        .filter(|line| line.machine.starts_with("guest2:"))
    {
        match (line.kind.as_str(), line.name.as_str()) {
            (kind @ ("call" | "return"), CALLER) => is_inside = kind == "call",
            ("exit", reason) => inside += u64::from(is_inside && READER.1.contains(&reason)),
            _ => {}
        }
    }
    expect_close(
        "the exits inside the reader's calls",
        inside,
        READS * READER.2,
    )?;

    let mut starts = std::collections::HashMap::new();
    let (mut arrows, mut ticks) = (0, 0);
    for line in &lines {
        starts.extend(line.note("injects").map(|id| (id, line)));
        if let Some(id) = line.note("injected") {
            let start = starts
                .remove(id)
                .with_context(|| format!("{line:?} has no start"))?;
            ensure!(start.machine.starts_with("host:") && line.machine.starts_with("guest"));
            arrows += 1;
        }
        let is_tick = line.name == "irq_vectors:local_timer_entry"
            || line.note("name") == Some("\"arch_timer\"");
        if is_tick && line.machine.starts_with("guest") {
            ensure!(line.note("injected").is_some(), "{line:?} has no arrow");
            ticks += 1;
        }
    }
    note!("{arrows} arrows, {ticks} of them to a tick");
    ensure!(starts.is_empty() && ticks > 10);
    profile::run("pmuclock export joint.dat -o joint.pftrace").map(drop)
}
