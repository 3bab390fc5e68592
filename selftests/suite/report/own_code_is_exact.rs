// SPDX-License-Identifier: GPL-2.0

//! Regions and uprobed functions that run a known number of instructions are charged that many,
//! within their error and within [`SLACK`] for each trap that they pay for. The kernel's calls lie
//! beneath them, the traps are in no row, and the uprobes are removed however the recorder ends.

use nix::sys::signal::Signal;
use pmuclock::Region;
use std::arch::asm;
use testlib::{
    prelude::*,
    profile,
    trace::{self, Recorder, Report, WORK},
    tracefs,
};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(600);

const LONG: &str = "a_region_whose_name_is_far_longer_than_usual";
const CALLS: u64 = 60;
/// How far a call may be off for each region or function that it is or holds. Each of those takes
/// tens of thousands of instructions to trace, and on arm64 nearly twice as many as on x86-64.
const SLACK: u64 = if cfg!(target_arch = "x86_64") {
    60
} else {
    120
};

/// Runs two instructions for each turn.
#[inline(always)]
fn spin(turns: u64) {
    // SAFETY: It only counts a register down.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _)
    };
    // SAFETY: As above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("2: subs {0}, {0}, 1", "b.ne 2b", inout(reg) turns => _)
    };
}

#[inline(never)]
fn probed_leaf() {
    spin(500);
}

#[inline(never)]
fn probed_caller() {
    spin(1000);
    probed_leaf();
    let _inner = Region::begin("inner");
    spin(250);
}

fn run() -> Result<()> {
    ensure!(emulator::counts_instructions(), Skip("needs -icount"));
    module::load()?;
    cpu::pin(cpu::first())?;
    Region::connect()?;
    let program = format!("/proc/{}/exe", std::process::id());
    let graph = format!("--graph {program}:own_code_is_exact::probed_*");
    let mut bytes = [0; 256];
    trace::record(
        "trace.dat",
        &format!("{graph} --count instructions"),
        || {
            for _ in 0..CALLS {
                let outer = Region::begin("outer");
                spin(2000);
                probed_caller();
                drop(outer);
                let _random = Region::begin("random");
                trace::work(&mut bytes)?;
            }
            let _asleep = Region::begin("asleep");
            wait::sleep(ms(20));
            cpu::pin(cpu::last())
        },
    )?;
    expect_no_uprobes()?;

    let report = Report::of("trace.dat")?;
    let name = |function| format!("{}::{function}", module_path!());
    for (name, truth, traps) in [
        (name("probed_leaf"), 1000, 1),
        (name("probed_caller"), 3500, 3),
        ("inner".into(), 500, 1),
        ("outer".into(), 7500, 4),
    ] {
        expect_close(&report, &name, truth, traps)?;
    }
    // The lab's x86 PMUs count three instructions for every four cycles.
    let outer = report.row("outer")?;
    let share = outer["total_instructions"] as f64 / outer["total_cycles"] as f64;
    let truth = if cfg!(target_arch = "x86_64") {
        0.75
    } else {
        1.0
    };
    ensure!((share / truth - 1.0).abs() < 0.03, "{outer:?}");
    // The first call takes a page fault on the uprobes' own page, which is not its work.
    let most = report.row(&name("probed_leaf"))?["max_cycles"];
    note!("the costliest call of probed_leaf took {most}");
    ensure!(most < 10_000);
    let asleep = report.expect_calls("asleep", 1)?;
    let followed = asleep["wall_ns"] > 20_000_000 && asleep["total_cycles"] < 500_000;
    ensure!(followed && asleep["switches"] > 0, "{asleep:?}");
    let (random, work) = (report.row("random")?, report.expect_calls(WORK, CALLS)?);
    let beneath = random["total_cycles"] - random["self_cycles"];
    ensure!(beneath > work["total_cycles"], "{random:?} {work:?}");
    let rows = profile::run("pmuclock report --csv trace.dat")?;
    for row in rows.lines().filter(|row| row.contains(",task,")) {
        let traps = [
            "ioctl",
            "uprobe_",
            "int3",
            "notifier_call",
            "special_mapping",
        ];
        ensure!(!traps.iter().any(|word| row.contains(word)), "{row}");
    }
    ensure!(report.warnings.is_empty(), "{}", report.warnings);
    trace::expect_same_reading("trace.dat")?;

    let timeline = testlib::export::timeline("trace.dat")?;
    let slices = timeline
        .iter()
        .filter(|line| line.kind == "return" && line.name == "outer");
    let sum = slices
        .map(|line| line.number("cycles"))
        .sum::<Result<u64>>()?;
    ensure!(
        sum == report.row("outer")?["total_cycles"],
        "the slices have {sum}"
    );

    // Without function_graph, all of a region's ioctl has to be measured.
    cpu::pin(cpu::first())?;
    trace::record("events.dat", "-e sched_process_exit", || {
        for _ in 0..CALLS {
            for name in ["alone", LONG] {
                let _region = Region::begin(name);
                spin(500);
            }
        }
        Ok(())
    })?;
    for name in ["alone", LONG] {
        expect_close(&Report::of("events.dat")?, name, 1000, 1)?;
    }

    profile::refused(
        &format!("pmuclock record -g {program}:no_such -o x -- true"),
        &["no such function"],
    )?;
    Recorder::of_self(&format!("{graph} -o killed.dat"))?.end(Signal::SIGKILL)?;
    expect_no_uprobes()
}

fn expect_close(report: &Report, name: &str, truth: u64, traps: u64) -> Result<()> {
    let row = report.expect_calls(name, CALLS)?;
    let (median, error) = (row["median_cycles"], row["total_error_cycles"] / CALLS);
    let gross = row["gross_total_cycles"] / CALLS;
    note!("{name}: {median} for {truth}, error {error}, gross {gross}");
    // The truth leaves out the few instructions that make each call.
    let off = median.abs_diff(truth);
    ensure!(off <= SLACK * traps && off <= error + 10 * traps, "{row:?}");
    Ok(())
}

fn expect_no_uprobes() -> Result<()> {
    let left = file::read(tracefs::path("uprobe_events"))?;
    ensure!(left.is_empty(), "left behind: {left}");
    Ok(())
}
