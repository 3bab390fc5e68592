// SPDX-License-Identifier: GPL-2.0

//! The reader against trace-cmd, and the calls against a model machine's truth.

#[allow(dead_code)]
mod machine;

use anyhow::Result;
use machine::{gross, open, Machine, Truth};
use pmuclock_analysis::{
    calls::{Calls, Doubt, Findings, Method},
    summary::Summary,
};
use pmuclock_formats::tracedat::{Item, Note, TraceDat};
use std::{collections::BTreeMap, fs, path::Path, process::Command};

struct Outcome {
    trusted: usize,
    doubts: BTreeMap<Doubt, usize>,
    findings: Findings,
}

/// Compares every call that has no doubt with the truth. It may lack `slack` cycles for each switch.
fn check(machine: &Machine, slack: u64) -> Outcome {
    let trace = open(&machine.bytes()).unwrap();
    machine::expect_same_when_calm(&trace);
    let all = Vec::from_iter(0..trace.buffers.len());
    let mut events = trace.events_of(&all).unwrap();
    let mut calls = Calls::new(&trace, 0, &gross()).unwrap();
    let (mut trusted, mut doubts) = (0, BTreeMap::new());
    while let Some(item) = events.next().unwrap() {
        let Some(call) = calls.feed(&item).unwrap() else {
            continue;
        };
        if let Some(doubt) = call.doubt {
            *doubts.entry(doubt).or_default() += 1;
            continue;
        }
        let truth = &machine.calls[&(call.exit.cpu, call.exit.stamp)][0];
        let forgive = |found: u64, truth: u64| match truth.checked_sub(found) {
            Some(short) if short <= slack * call.total.switches => truth,
            _ => found,
        };
        let found = Truth {
            name: calls.paths.functions[call.function as usize].name.clone(),
            context: call.context,
            own: forgive(call.own.gross, truth.own),
            total: forgive(call.total.cycles.gross, truth.total),
            interrupts: call.total.interrupts as u64,
            wall_ns: call.total.wall_ns,
            migrations: call.total.migrations,
        };
        assert_eq!(&found, truth, "{call:?}");
        trusted += 1;
    }
    assert!(trusted > 500, "only {trusted} calls were trusted");
    Outcome {
        trusted,
        doubts,
        findings: calls.findings(),
    }
}

/// Checks several machines. `spoil` makes each one's recording, and `expect` judges the outcome.
fn each(slack: u64, spoil: impl Fn(&mut Machine), expect: impl Fn(&Machine, Outcome)) {
    for seed in 0..10 {
        let mut machine = Machine::new(seed);
        spoil(&mut machine);
        expect(&machine, check(&machine, slack));
    }
}

#[test]
fn every_call_is_charged_exactly() {
    expect_exact(false);
}

#[test]
fn an_interrupt_in_an_old_kernels_return_loses_no_call() {
    expect_exact(true);
}

fn expect_exact(interrupts_returns: bool) {
    let spoil = |machine: &mut Machine| {
        machine.interrupts_returns = interrupts_returns;
        machine.run(5000).finish();
    };
    each(0, spoil, |machine, outcome| {
        assert_eq!(outcome.trusted, machine.calls.len());
        assert_eq!(outcome.findings.unpaired, 0);
        assert!(machine.calls.values().any(|call| call[0].migrations > 1));
    });
}

#[test]
fn instructions_are_charged_by_their_own_steps_and_flags() {
    let mut machine = Machine::on("pmu_instructions", 1);
    let outcome = check(machine.run(5000).finish(), 0);
    assert_eq!(outcome.trusted, machine.calls.len());
    machine.cpus[1].stopped = true;
    let outcome = check(machine.run(2000).finish(), 0);
    assert_eq!(Vec::from_iter(outcome.findings.stopped_cpus), [1]);
}

#[test]
fn recursion_is_counted_once() {
    let mut machine = Machine::new(1);
    let trace = open(&machine.run(5000).finish().bytes()).unwrap();
    let summary = Summary::of(&trace, 0, &gross(), |_| ()).unwrap();
    let functions = summary.paths.functions.iter().zip(&summary.functions);
    let totals =
        functions.map(|(f, totals)| ((f.name.clone(), f.context), totals.total.cycles.gross));
    assert_eq!(BTreeMap::from_iter(totals), machine.totals);
}

#[test]
fn lost_events_are_never_averaged_in() {
    let spoil = |machine: &mut Machine| {
        machine.run(8000).finish();
        machine.events[0].lose(0, 100);
        machine.events[1].lose(5, 20);
        machine.events[2].lose(11, 3);
    };
    each(0, spoil, |_, Outcome { findings, .. }| {
        assert_eq!((findings.losses, findings.lost_events), (3, 123));
    });
}

#[test]
fn a_stopped_counter_is_never_averaged_in() {
    let spoil = |machine: &mut Machine| {
        for stopped in [true, false] {
            machine.run(2000).cpus[1].stopped = stopped;
        }
        machine.run(2000).finish();
    };
    each(0, spoil, |_, outcome| {
        assert!(outcome.doubts[&Doubt::StoppedCounter] > 100);
        assert_eq!(Vec::from_iter(outcome.findings.stopped_cpus), [1]);
    });
}

#[test]
fn a_switched_clock_is_never_averaged_in() {
    let spoil = |machine: &mut Machine| {
        machine.stats = "now ts: 1099.511627\n";
        machine.run(3000).stamps_time = Some(0);
        machine.run(3000).finish();
    };
    each(0, spoil, |_, outcome| {
        assert!(outcome.doubts[&Doubt::SwitchedClock] > 100);
        assert!(outcome.findings.switch_located);
    });
}

/// `global` is a fraction of a second from `local`, and `boot` or `tai` any distance.
#[test]
fn a_switch_to_any_clock_of_time_is_found_by_the_note() {
    for ahead in [173_000_000, 1 << 50] {
        let spoil = |machine: &mut Machine| {
            machine.run(3000).stamps_time = Some(ahead);
            let switched = machine.now + ahead;
            let ended = machine.run(3000).finish().now + ahead;
            machine.note(&Note {
                clock: "pmu_cycles".into(),
                switched_to: Some("global".into()),
                switched_stamps: Some(switched..ended + 1),
                ..Note::default()
            });
        };
        each(0, spoil, |_, outcome| {
            assert!(outcome.doubts[&Doubt::SwitchedClock] > 100);
            assert!(outcome.findings.switch_located);
        });
    }
}

#[test]
fn unknown_steps_are_never_charged() {
    let without_sync = |machine: &mut Machine| machine.run(5000).finish().sync.clear();
    let with_a_gap = |machine: &mut Machine| machine.run(9000).finish().sync[0].lose(1, 30);
    each(1 << 32, without_sync, |machine, outcome| {
        assert_eq!(outcome.trusted, machine.calls.len());
        assert!(!outcome.findings.has_sync && outcome.findings.blind_switches > 0);
    });
    each(1 << 32, with_a_gap, |_, outcome| {
        assert!((1..outcome.findings.switches / 4).contains(&outcome.findings.blind_switches));
    });
}

#[test]
fn calls_that_slept_unseen_are_left_out() {
    let spoil = |machine: &mut Machine| {
        machine.records_switches = false;
        machine.run(5000).finish();
    };
    each(0, spoil, |_, outcome| {
        assert!(outcome.doubts[&Doubt::UnseenSwitch] > 50)
    });
}

#[test]
fn raw_stamps_are_not_compared_across_cpus() {
    let spoil = |machine: &mut Machine| {
        machine.clock = "pmu_cycles_raw";
        machine.run(5000).finish();
    };
    each(0, spoil, |_, outcome| {
        assert!(outcome.doubts[&Doubt::RawClock] > 0)
    });
}

fn trace_cmd(words: &str, paths: &[&Path]) -> String {
    let mut paths = paths.iter();
    let mut command = Command::new("trace-cmd");
    for word in words.split(' ') {
        match word {
            "FILE" => command.arg(paths.next().unwrap()),
            _ => command.arg(word),
        };
    }
    let output = command.output().expect("these tests need trace-cmd");
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

/// Each event's CPU, stamp, pid and name.
type Listing = Vec<(u32, u64, u32, String)>;

fn our_reading(trace: &TraceDat) -> Result<Listing> {
    let mut events = trace.events_of(&Vec::from_iter(0..trace.buffers.len()))?;
    let mut listing = Listing::new();
    while let Some(item) = events.next()? {
        if let Item::Event(event) = item {
            let name = event.format().map_or("", |format| &format.name);
            listing.push((event.cpu, event.stamp, event.pid(), name.into()));
        }
    }
    Ok(listing)
}

fn expect_same_reading(path: &Path) -> Listing {
    let line = |line: &str| {
        let (task, rest) = line.split_once(" [")?;
        let (cpu, rest) = rest.split_once(']')?;
        let mut words = rest.split(':').map(str::trim);
        let stamp = words.next()?.rsplit(' ').next()?;
        let stamp = stamp.replace('.', "").parse().ok()?;
        let pid = task.trim().rsplit('-').next()?.parse().ok()?;
        Some((cpu.parse().ok()?, stamp, pid, words.next()?.into()))
    };
    let text = trace_cmd("report -N -R -t -i FILE", &[path]);
    let mut theirs: Listing = text.lines().filter_map(line).collect();
    let mut ours = our_reading(&TraceDat::open(path).unwrap()).unwrap();
    assert!(ours.len() > 500 && ours.is_sorted_by_key(|event| event.1));
    ours.sort();
    theirs.sort();
    assert_eq!(ours.len(), theirs.len(), "{text:.2000}");
    assert!(ours == theirs, "{path:?} differs");
    ours
}

/// The same recording in every form that trace-cmd writes.
fn forms(bytes: &[u8], dir: &Path) -> [std::path::PathBuf; 4] {
    fs::write(dir.join("6"), bytes).unwrap();
    for compression in ["none", "zlib", "zstd"] {
        let words = format!("convert --file-version 7 --compression {compression} -i FILE -o FILE");
        trace_cmd(&words, &[&dir.join("6"), &dir.join(compression)]);
    }
    ["6", "none", "zlib", "zstd"].map(|name| dir.join(name))
}

#[test]
fn every_form_reads_as_trace_cmd_reads_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut machine = Machine::new(2);
    machine.run(6000).finish().note_counts();
    for path in forms(&machine.bytes(), dir.path()) {
        expect_same_reading(&path);
        let trace = TraceDat::open(&path).unwrap();
        assert_eq!(trace.buffers[0].clock, "pmu_cycles");
        let (stamp, counts) = machine.readings[1][1000];
        assert_eq!(trace.readings(1).unwrap().at(stamp).unwrap(), Some(counts));
    }
}

#[test]
fn a_32_bit_kernels_file_reads_as_trace_cmd_reads_it() {
    let (dir, mut machine) = (tempfile::tempdir().unwrap(), Machine::new(3));
    let wide = our_reading(&open(&machine.run(3000).finish().bytes()).unwrap()).unwrap();
    machine.long = 4;
    let path = dir.path().join("narrow");
    fs::write(&path, machine.bytes()).unwrap();
    assert_eq!(expect_same_reading(&path).len(), wide.len());
}

#[test]
fn an_old_files_clock_is_read_or_said_to_be_unknown() {
    for (tells_clock, stats, clock, in_nanoseconds) in [
        (true, "", "x86-tsc", false),
        (false, "now ts: 1234\n", "an unknown counter", false),
        (false, "", "unknown", true),
    ] {
        let mut machine = Machine::new(3);
        (machine.clock, machine.tells_clock, machine.stats) = ("x86-tsc", tells_clock, stats);
        let buffer = &open(&machine.run(100).bytes()).unwrap().buffers[0];
        assert_eq!(buffer.clock, clock);
        assert_eq!(buffer.counts_nanoseconds(), in_nanoseconds);
    }
}

/// Set `PMUCLOCK_FUZZ` to a number of rounds for a longer run.
#[test]
fn damaged_files_give_errors_not_panics() {
    let rounds = std::env::var("PMUCLOCK_FUZZ").map_or(150, |text| text.parse().unwrap());
    let read = |bytes: &[u8]| -> Result<()> {
        let trace = open(bytes)?;
        for buffer in trace.event_buffers() {
            let summary = Summary::of(&trace, buffer, &Method::default(), |_| ())?;
            for totals in &summary.functions {
                totals.each().percentile(99);
                summary.figures(totals);
            }
            summary.grand_total();
        }
        Ok(())
    };
    let dir = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    let mut machine = Machine::new(4);
    let plain = forms(&machine.run(300).finish().bytes(), dir.path());
    machine.note_counts();
    let plain = plain.map(|path| fs::read(path).unwrap());
    for sound in plain.into_iter().chain([machine.bytes()]) {
        read(&sound).unwrap();
        // Most of a small file is padding.
        let mut places = Vec::from_iter(0..sound.len() - 8);
        places.retain(|&at| sound[at..at + 8] != [0; 8]);
        let mut refused = 0;
        for _ in 0..rounds {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(1..8) {
                let at = places[random.usize(..places.len())];
                match random.u8(..4) {
                    0 => bytes[at] ^= 1 << random.u8(..8),
                    1 => bytes[at] = random.u8(..),
                    2 => bytes[at..at + random.usize(..=8)].fill(0xff),
                    _ => bytes[at..at + random.usize(..=8)].fill(0),
                }
            }
            if random.u8(..10) == 0 {
                bytes.truncate(random.usize(..bytes.len()));
            }
            refused += u32::from(read(&bytes).is_err());
        }
        assert!((1..rounds).contains(&refused), "{refused} refused");
    }
}
