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
use pmuclock_record::{cpus, device, module::Status, sysroot};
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
    let own_version = env!("CARGO_PKG_VERSION");
    println!("pmuclock {own_version} on {}", std::env::consts::ARCH);
    let [release, version] =
        ["osrelease", "version"].map(|f| read(&format!("/proc/sys/kernel/{f}")));
    println!("Linux {release} {version}");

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
        read("/sys/devices/system/cpu/online"),
        cpuinfo.contains(" hypervisor"),
        clocksource,
        read("/proc/sys/kernel/nmi_watchdog"),
        status.get("guest_cycles").unwrap_or_default(),
    );
    for clock in ClockId::ALL {
        println!("{}", status.explain(clock));
    }
    println!();
}

fn no_leaps(status: &Status) -> Outcome {
    let counts = status.0.iter().filter(|(key, _)| key.ends_with(".leaps"));
    let leaps: u64 = counts.flat_map(|(_, count)| count.parse::<u64>()).sum();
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
            let outcome = count::check(&open, &cpus, exclude_guest);
            tally.add("pmu_cycles_raw against perf's count", outcome);
            tally.add("leaps", Ok(no_leaps(&Status::read()?.context(not_loaded)?)));
        } else {
            let outcome = order::check(&open, &cpus);
            tally.add(&format!("{} across migrations", clock.name()), outcome);
        }
        println!("     {} read cost: {}", clock.name(), cost::measure(&open)?);
    }
    if status.state(ClockId::Cycles) != "unavailable" {
        tally.add("the report against perf's count", report::check(cpus[0]));
    }
    let (passed, failed, skipped) = (tally.passed, tally.failed, tally.skipped);
    println!("\n{passed} passed, {failed} failed, {skipped} skipped");
    Ok(ExitCode::from(u8::from(failed != 0 || passed == 0)))
}
