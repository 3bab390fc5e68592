// SPDX-License-Identifier: GPL-2.0

//! Single calls, in `report --slowest` and in `export --text`.

#[allow(dead_code)]
#[path = "../../analysis/tests/machine/mod.rs"]
mod machine;

use machine::Machine;
use serde_json::Value;
use std::{collections::HashMap, fs, process::Command};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/recording-1.dat");

fn run(command: &str, options: &str) -> Result<String, String> {
    run_on(RECORDING, command, options)
}

/// Gives the standard output, or after a failure the standard error.
fn run_on(file: &str, command: &str, options: &str) -> Result<String, String> {
    let mut pmuclock = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    pmuclock.args([command, file]).args(options.split(' '));
    let output = pmuclock.output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[test]
fn the_calls_are_those_of_the_report_and_of_the_export() {
    let json = run("report", "--slowest path_openat --gross --json").unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    let total = |call: &Value| call["costs"][0]["total"]["value"].as_u64().unwrap();
    let calls = json["calls"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(calls.iter().map(total)),
        [189_192, 188_303, 167_112]
    );
    assert_eq!(total(&json["typical"]), 188_303);

    let text = run("export", "--text --gross").unwrap();
    for call in calls {
        let ns = call["time_ns"].as_u64().unwrap();
        let time = format!("{}.{:09} ", ns / 1_000_000_000, ns % 1_000_000_000);
        let is_it = |line: &str| line.starts_with(&time) && line.ends_with("call path_openat");
        assert!(text.lines().any(is_it), "no call at {time}");
    }
}

#[test]
fn the_table_keeps_to_its_limits() {
    let table = run(
        "report",
        "--slowest path_openat --gross --calls 2 --limit 3",
    )
    .unwrap();
    assert!(
        table.contains("(2 of 3)") && !table.contains("167,112"),
        "{table}"
    );
    assert!(
        table.contains("It took 889 more") && table.contains("--limit 0 shows all"),
        "{table}"
    );
    let whole = run("report", "--slowest path_openat --limit 0").unwrap();
    assert!(whole.lines().count() > 50 && !whole.contains("--limit 0"));
}

#[test]
fn a_wrong_name_or_form_is_refused() {
    for (options, phrase) in [
        ("--slowest path_opena", "it has path_openat"),
        ("--slowest no_such_function", "no call of no_such_function"),
        ("--slowest path_openat --csv", "cannot be used with"),
        ("--slowest path_openat --calls 0", "invalid value"),
        ("--calls 3", "--slowest"),
    ] {
        let said = run("report", options).unwrap_err();
        assert!(said.contains(phrase), "{options}: {said}");
    }
}

#[test]
fn the_export_indents_a_call_by_its_depth() {
    let text = run("export", "--text").unwrap();
    let (mut open, mut deepest) = (HashMap::<&str, Vec<usize>>::new(), 0);
    for line in text.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let (stack, kind) = (open.entry(words[3]).or_default(), words[4]);
        let column = line.find(&format!(" {kind}")).unwrap();
        if kind == "call" {
            assert!(
                stack.last().is_none_or(|&outer| column == outer + 2),
                "{line}"
            );
            stack.push(column);
            deepest = deepest.max(stack.len());
        } else if kind == "return" {
            assert_eq!(stack.pop(), Some(column), "{line}");
        }
    }
    assert!(deepest > 4);
}

/// The model counts three of its first event for each unit of its clock, and misses only in `f3`.
#[test]
fn counted_events_go_with_each_call() {
    for (clock, unit, event) in [
        ("pmu_cycles", "cycles", "instructions"),
        ("pmu_instructions", "instructions", "cycles"),
    ] {
        let mut machine = Machine::on(clock, 1);
        machine.tracer = [800, 848];
        machine.run(3000).finish().note_counts();
        (0..machine::CPUS).for_each(|cpu| machine.work(cpu));
        machine.sync_all();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, machine.bytes()).unwrap();
        let run =
            |command, options| run_on(file.path().to_str().unwrap(), command, options).unwrap();

        let (mut totals, mut most_misses) = (Vec::new(), 0);
        for line in run("export", "--text")
            .lines()
            .filter(|line| line.contains(" return f5 "))
        {
            let notes: HashMap<_, _> = line
                .split(' ')
                .filter_map(|it| it.split_once('='))
                .collect();
            let note = |name: &str| notes[name].parse::<u64>().unwrap();
            assert_eq!(note(event), 3 * note(unit));
            assert_eq!(
                note(&format!("self_{event}")),
                3 * note(&format!("self_{unit}"))
            );
            assert_eq!(note("self_cache_misses"), 0);
            most_misses = most_misses.max(note("cache_misses"));
            totals.push(note(unit));
        }
        let calls = machine
            .calls
            .values()
            .flatten()
            .filter(|call| call.name == "f5");
        let mut truth = Vec::from_iter(calls.map(|call| call.total));
        totals.sort_unstable();
        truth.sort_unstable();
        assert!(totals == truth && most_misses > 0);

        let json = run("report", "--slowest f5 --counter cache-misses --json");
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["counters"], Value::from([unit, event, "cache_misses"]));
        assert_eq!(json["calls"][0]["costs"][2]["total"]["value"], most_misses);
        let table = run("report", "--slowest f5 --counter cache-misses");
        assert!(table.contains("and f3 itself took"), "{table}");
    }
}
