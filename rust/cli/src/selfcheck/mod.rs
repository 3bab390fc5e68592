// SPDX-License-Identifier: GPL-2.0

//! `pmuclock selfcheck`: tests of the promises that only real hardware can show, and a report to paste
//! into a bug. It prints no host name.

mod cost;
mod count;
mod fence;
mod order;
mod report;
mod samples;

use anyhow::{bail, Context, Result};
use pmuclock_core::clocks::ClockId;
use pmuclock_record::{cpus, device, module::Status, sysroot};
use std::process::ExitCode;

/// The name that the manual gives a promise, and what it says.
type Promise = (&'static str, &'static str);

const EXACT: Promise = ("R1", "the count is exact");
const STEADY: Promise = ("R2", "it neither decreases nor leaps");
const FENCED: Promise = ("R4", "a stamp waits for the code before it");
const STEPS: Promise = ("O1", "differences between steps are exact");
const MIGRATES: Promise = ("O2", "no task sees the clock decrease");
const WAKES: Promise = ("O3", "a task stamps no earlier than its waker");
const NO_EXIT: Promise = ("K2", "a guest's read causes no exit");
const REPINS: Promise = ("K3", "kvm_host is in order across vCPUs");
const DIRECT: Promise = ("library", "a direct read gives the kernel's value");
const NET: Promise = ("report", "a figure is what the code costs untraced");
const PROMISES: [Promise; 10] = [
    EXACT, STEADY, FENCED, STEPS, MIGRATES, WAKES, NO_EXIT, REPINS, DIRECT, NET,
];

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

/// From the best to the worst. A promise stands as its worst check does.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Verdict {
    Passed,
    Skipped,
    /// The check broke down, which says nothing of the promise.
    Error,
    Failed,
}

#[derive(Default)]
struct Tally(Vec<(Promise, Verdict)>);

impl Tally {
    fn add(&mut self, promise: Promise, name: &str, outcome: Result<Outcome>) {
        let (verdict, word, detail) = match outcome {
            Ok(Outcome::Pass(detail)) => (Verdict::Passed, "ok", detail),
            Ok(Outcome::Skip(detail)) => (Verdict::Skipped, "skip", detail),
            Ok(Outcome::Fail(detail)) => (Verdict::Failed, "FAIL", detail),
            Err(error) => (Verdict::Error, "FAIL", format!("{error:#}")),
        };
        self.0.push((promise, verdict));
        println!("{word:<4} {name}: {detail}");
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.0.iter().filter(|check| check.1 == verdict).count()
    }

    fn standing(&self, promise: Promise) -> &'static str {
        let checks = self.0.iter().filter(|check| check.0 == promise);
        match checks.map(|check| check.1).max() {
            Some(Verdict::Passed) => "confirmed",
            Some(Verdict::Failed) => "BROKEN",
            Some(Verdict::Skipped | Verdict::Error) | None => "not checked",
        }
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

fn open(clock: ClockId) -> Result<pmuclock::Clock> {
    pmuclock::Clock::open(clock.name())
        .with_context(|| format!("cannot open {}", device::path(clock)))
}

fn check_clock(tally: &mut Tally, id: ClockId, status: &Status, cpus: &[usize]) -> Result<()> {
    let (clock, name) = (open(id)?, id.name());
    if let Some(cpu) = order::standstill(&clock, cpus)? {
        bail!("it stands still on CPU {cpu}: see `pmuclock status`");
    }
    let mut add =
        |promise, what: &str, outcome| tally.add(promise, &format!("{name} {what}"), outcome);
    let exclude_guest = status.get("guest_cycles") != Some("included");
    if matches!(id, ClockId::CyclesRaw | ClockId::Instructions) {
        add(
            EXACT,
            "against perf's count",
            count::check(&clock, id, cpus, exclude_guest),
        );
    }
    cpus::move_to(cpus[0])?;
    match id {
        ClockId::CyclesRaw => {
            add(STEADY, "under sampling", samples::check(&clock, cpus[0]));
            add(FENCED, "after a cache miss", fence::check(&clock));
        }
        ClockId::KvmHost => {
            add(
                NO_EXIT,
                "stays in the guest",
                Ok(cost::causes_no_exit(&clock, status)),
            );
            add(REPINS, "across migrations", order::migrations(&clock, cpus));
        }
        ClockId::Cycles | ClockId::Instructions => {
            if id == ClockId::Cycles {
                add(
                    STEPS,
                    "between steps",
                    order::between_steps(&clock, &open(ClockId::CyclesRaw)?),
                );
            }
            add(
                MIGRATES,
                "across migrations",
                order::migrations(&clock, cpus),
            );
            add(WAKES, "across wake-ups", order::wakeups(&clock, cpus));
        }
    }
    add(DIRECT, "read directly", order::direct(&clock, name, cpus));
    println!("     {name} read cost: {}", cost::in_a_program(&clock)?);
    Ok(())
}

/// Fails if a check does, or if none could run.
pub fn run() -> Result<ExitCode> {
    let not_loaded = "the module is not loaded: run `sudo modprobe pmuclock`";
    let status = Status::read()?.context(not_loaded)?;
    describe_machine(&status);
    let cpus = cpus::allowed()?;
    let mut tally = Tally::default();
    for clock in ClockId::ALL {
        match status.state(clock) {
            "unavailable" => println!("     {} is unavailable", clock.name()),
            _ => {
                if let Err(error) = check_clock(&mut tally, clock, &status, &cpus) {
                    let promise = if clock == ClockId::KvmHost {
                        REPINS
                    } else {
                        EXACT
                    };
                    tally.add(promise, clock.name(), Err(error));
                }
            }
        }
    }
    if status.state(ClockId::Cycles) != "unavailable" {
        tally.add(
            NET,
            "the report against perf's count",
            report::check(cpus[0]),
        );
        tally.add(
            STEADY,
            "leaps",
            Ok(no_leaps(&Status::read()?.context(not_loaded)?)),
        );
    }
    if pmuclock_record::is_root() {
        let cost = cost::in_a_trace().unwrap_or_else(|error| format!("unknown: {error:#}"));
        println!("     trace event cost: {cost}");
    }

    println!("\nOn this machine:");
    for promise @ (name, text) in PROMISES {
        println!("{:<12} {name}: {text}", tally.standing(promise));
    }
    let (passed, skipped) = (tally.count(Verdict::Passed), tally.count(Verdict::Skipped));
    let failed = tally.0.len() - passed - skipped;
    println!("\n{passed} passed, {failed} failed, {skipped} skipped");
    Ok(ExitCode::from(u8::from(failed != 0 || passed == 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promise_is_confirmed_only_if_every_check_of_it_passed() {
        let mut tally = Tally::default();
        assert_eq!(tally.standing(EXACT), "not checked");
        for (outcome, standing) in [
            (Outcome::Pass as fn(_) -> _, "confirmed"),
            (Outcome::Skip, "not checked"),
            (Outcome::Fail, "BROKEN"),
            (Outcome::Pass, "BROKEN"),
        ] {
            tally.add(EXACT, "", Ok(outcome(String::new())));
            assert_eq!(
                (tally.standing(EXACT), tally.standing(NET)),
                (standing, "not checked")
            );
        }
    }
}
