// SPDX-License-Identifier: GPL-2.0

//! `pmuclock selfcheck`: a few seconds of tests on this machine, and a report to paste into a bug.
//!
//! It leaves nothing changed, and prints no host name.

mod cost;
mod count;
mod order;
mod report;

use anyhow::{Context, Result};
use pmuclock_core::clocks::ClockId;
use pmuclock_record::device;
use pmuclock_record::{cpus, module::Status, sysroot};
use std::process::ExitCode;

enum Outcome {
    Pass(String),
    Fail(String),
    Skip(String),
}

impl Outcome {
    fn judge(passed: bool, detail: String) -> Self {
        if passed {
            Self::Pass(detail)
        } else {
            Self::Fail(detail)
        }
    }
}

#[derive(Default)]
struct Tally {
    passed: u32,
    failed: u32,
    skipped: u32,
}

impl Tally {
    fn add(&mut self, name: &str, outcome: Result<Outcome>) {
        let (count, word, detail) = match outcome {
            Ok(Outcome::Pass(detail)) => (&mut self.passed, "ok", detail),
            Ok(Outcome::Skip(detail)) => (&mut self.skipped, "skip", detail),
            Ok(Outcome::Fail(detail)) => (&mut self.failed, "FAIL", detail),
            Err(error) => (&mut self.failed, "FAIL", format!("{error:#}")),
        };
        *count += 1;
        println!("{word:<4} {name}: {detail}");
    }
}

fn describe_machine(status: &Status) {
    let read = |path: &str| sysroot::read(path).unwrap_or_default();
    println!(
        "pmuclock {} on {}",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::ARCH
    );
    let [release, version] =
        ["osrelease", "version"].map(|f| read(&format!("/proc/sys/kernel/{f}")));
    println!("Linux {} {}", release.trim(), version.trim());

    // A hybrid machine has several kinds of CPU.
    let keys = [
        "model name",
        "cpu family",
        "model",
        "microcode",
        "CPU implementer",
        "CPU part",
    ];
    let cpuinfo = read("/proc/cpuinfo");
    let mut facts = Vec::new();
    for (key, value) in cpuinfo.lines().filter_map(|line| line.split_once(':')) {
        let fact = format!("{}:{value}", key.trim());
        if keys.contains(&key.trim()) && !facts.contains(&fact) {
            facts.push(fact);
        }
    }
    println!("{}", facts.join(", "));
    let clocksource = read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    println!(
        "CPUs online: {}, hypervisor flag: {}, clocksource: {}, nmi_watchdog: {}, guest cycles: {}",
        read("/sys/devices/system/cpu/online").trim(),
        cpuinfo.contains(" hypervisor"),
        clocksource.trim(),
        read("/proc/sys/kernel/nmi_watchdog").trim(),
        status.get("guest_cycles").unwrap_or_default(),
    );
    ClockId::ALL
        .iter()
        .for_each(|&clock| println!("{}", status.explain(clock)));
    println!();
}

fn no_leaps(status: &Status) -> Outcome {
    let counts = status.0.iter().filter(|(key, _)| key.ends_with(".leaps"));
    let leaps: u64 = counts
        .filter_map(|(_, value)| value.parse::<u64>().ok())
        .sum();
    Outcome::judge(leaps == 0, format!("{leaps} since the module was loaded"))
}

/// Fails if a check does, or if none could run.
pub fn run() -> Result<ExitCode> {
    let not_loaded = "the module is not loaded: run `sudo modprobe pmuclock`";
    let status = Status::read()?.context(not_loaded)?;
    describe_machine(&status);
    let cpus = cpus::allowed()?;
    let mut tally = Tally::default();
    for clock in ClockId::ALL {
        if status.state(clock) == "unavailable" {
            tally.add(clock.name(), Ok(Outcome::Skip("unavailable".into())));
            continue;
        }
        let open = pmuclock::Clock::open(clock.name())
            .with_context(|| format!("cannot open {}", device::path(clock)))?;
        if clock == ClockId::CyclesRaw {
            let exclude_guest = status.get("guest_cycles") != Some("included");
            tally.add(
                "pmu_cycles_raw against perf's count",
                count::check(&open, &cpus, exclude_guest),
            );
            tally.add("leaps", Ok(no_leaps(&Status::read()?.context(not_loaded)?)));
        } else {
            tally.add(
                &format!("{} across migrations", clock.name()),
                order::check(&open, &cpus),
            );
        }
        println!("     {} read cost: {}", clock.name(), cost::measure(&open)?);
    }
    if status.state(ClockId::Cycles) != "unavailable" {
        tally.add("the report against perf's count", report::check(cpus[0]));
    }
    println!(
        "\n{} passed, {} failed, {} skipped",
        tally.passed, tally.failed, tally.skipped
    );
    Ok(ExitCode::from(u8::from(
        tally.failed != 0 || tally.passed == 0,
    )))
}
