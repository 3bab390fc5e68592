// SPDX-License-Identifier: GPL-2.0

//! Net figures against a model machine's truth, where the tracer costs several times the work and
//! differs from CPU to CPU.

#[allow(dead_code)]
mod machine;

use machine::{open, Machine, CPUS};
use pmuclock_analysis::{calls::Method, summary::Summary};
use pmuclock_formats::tracedat::{Context, Measurement, Note, Scheduler};
use std::collections::BTreeMap;

const TRACER: [u64; 2] = [800, 852];

/// The recorder's measurement is `off` too high, and it admits as much.
fn recorded(seed: u64, noise: u64, off: f64, folded: &[&str]) -> (Machine, Summary) {
    recorded_with(seed, noise, off, folded, |_, _| ())
}

/// `first` runs before the usual work.
fn recorded_with(
    seed: u64,
    noise: u64,
    off: f64,
    folded: &[&str],
    first: impl FnOnce(&mut Machine, &mut Note),
) -> (Machine, Summary) {
    let mut machine = Machine::new(seed);
    (machine.tracer, machine.noise) = (TRACER, noise);
    let mut note = Note {
        clock: "pmu_cycles".into(),
        complete: true,
        ..Note::default()
    };
    note.lists
        .folded
        .extend(folded.iter().map(|&name| name.into()));
    for cpu in 0..CPUS as u32 {
        let [inside, outside] = TRACER.map(|cost| cost as f64 * f64::from(cpu + 1));
        let cost = Measurement {
            inside: inside + off,
            outside,
            error: off,
            // Two records, each with noise that is spread evenly.
            spread: noise as f64 * (2.0f64 / 3.0).sqrt(),
        };
        note.lists.overhead.insert((cpu, 0), cost);
    }
    note.lists.scheduler = Some(Scheduler {
        switch: 1.25,
        waking: 0.0,
        switch_error: 0.0,
        waking_error: 0.0,
    });
    first(&mut machine, &mut note);
    machine.run(5000).finish().note(&note);
    let trace = open(&machine.bytes()).unwrap();
    let summary = Summary::of(&trace, 0, &Method::default(), |_| ()).unwrap();
    assert!(summary.left_out.is_empty() && summary.overhead.measured);
    (machine, summary)
}

/// Each function's total and its error.
fn totals(summary: &Summary) -> BTreeMap<(String, Context), (u64, u64)> {
    let functions = summary.paths.functions.iter().zip(&summary.functions);
    let called = functions.filter(|(_, totals)| totals.calls > 0);
    let total = |totals| summary.figures(totals)[1];
    called
        .map(|(f, t)| {
            (
                (f.name.clone(), f.context),
                (total(t).net, total(t).error.cycles()),
            )
        })
        .collect()
}

#[test]
fn a_known_cost_is_taken_out_exactly() {
    for seed in 0..5 {
        let (machine, summary) = recorded(seed, 0, 0.0, &[]);
        let net = totals(&summary)
            .into_iter()
            .map(|(key, total)| (key, total.0));
        assert_eq!(BTreeMap::from_iter(net), machine.totals);
        let all = machine.calls.values().flatten().map(|call| call.own);
        assert_eq!(summary.grand_total().net, all.sum());
    }
}

#[test]
fn a_folded_function_has_no_row_and_changes_no_other_total() {
    for seed in 0..5 {
        let (mut machine, summary) = recorded(seed, 0, 0.0, &["f1", "f2", "f3"]);
        machine
            .totals
            .retain(|key, _| !["f1", "f2", "f3"].contains(&key.0.as_str()));
        let net = totals(&summary)
            .into_iter()
            .map(|(key, total)| (key, total.0));
        assert_eq!(BTreeMap::from_iter(net), machine.totals);
    }
}

#[test]
fn the_truth_is_inside_the_error() {
    for seed in 0..5 {
        let (machine, summary) = recorded(seed, 700, 40.0, &[]);
        let totals = totals(&summary);
        let is_inside =
            |(key, (net, error)): &(&_, &(u64, u64))| net.abs_diff(machine.totals[*key]) <= *error;
        assert_eq!(totals.iter().filter(is_inside).count(), totals.len());
        assert!(totals
            .iter()
            .all(|(key, total)| total.0 != machine.totals[key]));
    }
}

#[test]
fn unrecorded_hooks_during_a_fold_are_inside_the_error() {
    for seed in 0..5 {
        let (machine, summary) = recorded_with(seed, 0, 0.0, &[], |machine, note| {
            machine.run(1000).sync_all();
            let start = machine.now;
            machine.unrecorded = 3;
            machine.run(500).sync_all();
            machine.unrecorded = 0;
            note.lists.unhooking.insert((start, machine.now));
        });
        for (key, (net, error)) in totals(&summary) {
            assert!(net.abs_diff(machine.totals[&key]) <= error, "{key:?}");
        }
        // Only that time is unsure: it has four times its cycles, of which half are the error.
        let unsure: u64 = summary.functions.iter().map(|f| f.own.unsure).sum();
        let truth: u64 = machine.calls.values().flatten().map(|call| call.own).sum();
        // Each CPU's first stretch after it is halved too.
        let off = summary.grand_total().net.abs_diff(truth + unsure / 2);
        assert!(off <= 3 * 1500, "{off} of {unsure}");
    }
}

#[test]
fn an_unmeasured_cost_is_estimated_with_a_wider_error() {
    let mut machine = Machine::new(1);
    machine.tracer = TRACER.map(|cost| 20 * cost);
    let trace = open(&machine.run(20_000).finish().bytes()).unwrap();
    let summary = Summary::of(&trace, 0, &Method::default(), |_| ()).unwrap();
    let truth: u64 = machine.calls.values().flatten().map(|call| call.own).sum();
    let total = summary.grand_total();
    assert!(!summary.overhead.measured && total.net.abs_diff(truth) <= total.error.cycles());
    assert!(
        total.error.cycles() < (total.gross - truth) / 10,
        "{total:?}"
    );
}
