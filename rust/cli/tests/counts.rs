// SPDX-License-Identifier: GPL-2.0

//! The report's columns for counted events, from a model machine whose truth is known.

#[allow(dead_code)]
#[path = "../../analysis/tests/machine/mod.rs"]
mod machine;

use machine::Machine;
use pmuclock_formats::tracedat::Context;
use serde_json::Value;
use std::{collections::HashMap, fs, process::Command};

fn recorded(clock: &'static str, turns: usize) -> Machine {
    let mut machine = Machine::on(clock, 1);
    machine.tracer = [800, 848];
    machine.run(turns).finish().note_counts();
    machine
}

/// Gives the standard output, or after a failure the standard error. The file `old` is a shorter run.
fn report(machine: &Machine, arguments: &str) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("trace.dat"), machine.bytes()).unwrap();
    fs::write(dir.path().join("old"), recorded(machine.clock, 30).bytes()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    command.arg("report").args(arguments.split_whitespace());
    let output = command.current_dir(&dir).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn rows(csv: &str) -> Vec<HashMap<&str, &str>> {
    let names = csv.lines().next().unwrap().split(',');
    let row = |line| names.clone().zip(str::split(line, ',')).collect();
    csv.lines().skip(1).map(row).collect()
}

#[test]
fn each_event_has_its_columns_and_the_clock_names_its_own() {
    for (clock, unit, event, ipc) in [
        ("pmu_cycles", "cycles", "instructions", 3.0),
        ("pmu_instructions", "instructions", "cycles", 0.333),
    ] {
        let machine = recorded(clock, 3000);
        let truth = machine.totals[&("f5".into(), Context::Task)];
        let csv = report(&machine, "--csv").unwrap();
        assert!(csv.starts_with(&format!("function,calls,self_{unit},total_{unit},")));
        let is_wanted =
            |row: &HashMap<_, &str>| row["function"] == "f5" && row["context"] == "task";
        let at = rows(&csv).iter().position(is_wanted).unwrap();
        let json: Value = serde_json::from_str(&report(&machine, "--json").unwrap()).unwrap();
        for (column, truth) in [
            (format!("total_{unit}"), truth as f64),
            (format!("total_{event}"), 3.0 * truth as f64),
            ("self_cache_misses".into(), 0.0),
            ("ipc".into(), ipc),
        ] {
            assert_eq!(rows(&csv)[at][&*column].parse(), Ok(truth), "{column}");
            assert_eq!(json["functions"][at][&column].as_f64(), Some(truth));
        }
        assert_eq!(json[format!("total_{event}")], 3 * machine.grand_total());
        let table = report(&machine, "").unwrap();
        assert!(table.contains(&format!("  IPC  self_{event}")), "{table}");
        assert!(table.contains(&format!(" {unit}. Tracing made")), "{table}");
    }
}

#[test]
fn any_column_sorts_the_rows() {
    let machine = recorded("pmu_cycles", 3000);
    for (key, column) in [
        ("cache-misses", "self_cache_misses"),
        ("total_instructions", "total_instructions"),
        ("max", "max_cycles"),
    ] {
        let csv = report(&machine, &format!("--csv --sort {key}")).unwrap();
        let rows = rows(&csv);
        let figures = rows.iter().map(|row| row[column].parse::<u64>().unwrap());
        assert!(figures.rev().is_sorted(), "{key}");
    }
    let said = report(&machine, "--sort branches").unwrap_err();
    assert!(said.contains("no column") && said.contains("self_cache_misses"));
}

#[test]
fn a_difference_has_both_recordings_events() {
    let machine = recorded("pmu_cycles", 3000);
    let csv = report(&machine, "--csv --diff old --sort cache-misses").unwrap();
    let rows = rows(&csv);
    assert_eq!(rows[0]["function"], "f3");
    assert!(rows.iter().any(|row| row["old_calls"] == "0"));
    for row in rows {
        let figure = |column: &str| row[column].parse::<u64>().unwrap();
        assert_eq!(figure("self_instructions"), 3 * figure("self_cycles"));
        assert_eq!(
            figure("old_self_instructions"),
            3 * figure("old_self_cycles")
        );
    }
}
