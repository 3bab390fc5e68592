// SPDX-License-Identifier: GPL-2.0

//! Net figures against a model machine's truth, where the tracer costs several times the work and
//! differs from CPU to CPU.

#[allow(dead_code)]
mod machine;

use machine::{open, Machine, CPUS};
use pmuclock_analysis::calls::Method;
use pmuclock_analysis::summary::{Figure, Summary};
use pmuclock_formats::tracedat::{Context, Measurement, Note, Scheduler};
use std::collections::BTreeMap;

const TRACER: [u64; 2] = [800, 852];

/// The note gives a cost that is `off` too high, with that as its error. `first` runs before the
/// usual work.
fn recorded(
    seed: u64,
    noise: u64,
    off: f64,
    first: impl FnOnce(&mut Machine, &mut Note),
) -> (Machine, Summary) {
    let mut machine = Machine::new(seed);
    (machine.tracer, machine.noise) = (TRACER, noise);
    let mut note = Note {
        clock: "pmu_cycles".into(),
        complete: true,
        ..Note::default()
    };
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
    machine::expect_same_when_calm(&trace);
    let summary = Summary::of(&trace, 0, &Method::default(), |_| ()).unwrap();
    assert!(summary.left_out.is_empty() && summary.overhead.measured);
    (machine, summary)
}

/// Each function's total.
fn totals(summary: &Summary) -> impl Iterator<Item = ((String, Context), Figure)> + '_ {
    let functions = summary.paths.functions.iter().zip(&summary.functions);
    let called = functions.filter(|(_, totals)| totals.calls > 0);
    called.map(|(f, totals)| ((f.name.clone(), f.context), summary.figures(totals)[1]))
}

fn net_totals(summary: &Summary) -> BTreeMap<(String, Context), u64> {
    BTreeMap::from_iter(totals(summary).map(|(key, total)| (key, total.net)))
}

fn expect_inside_the_error(machine: &Machine, summary: &Summary) {
    for (key, total) in totals(summary) {
        let off = total.net.abs_diff(machine.totals[&key]);
        assert!(off <= total.error.cycles(), "{key:?}");
    }
}

#[test]
fn a_known_cost_is_taken_out_exactly() {
    for seed in 0..5 {
        let (machine, summary) = recorded(seed, 0, 0.0, |_, _| ());
        assert_eq!(net_totals(&summary), machine.totals);
        assert_eq!(summary.grand_total().net, machine.grand_total());
    }
}

#[test]
fn a_folded_function_has_no_row_and_changes_no_other_total() {
    let folded = ["f1", "f2", "f3"].map(String::from);
    for seed in 0..5 {
        let fold = |_: &mut _, note: &mut Note| note.lists.folded.extend(folded.clone());
        let (mut machine, summary) = recorded(seed, 0, 0.0, fold);
        machine.totals.retain(|key, _| !folded.contains(&key.0));
        assert_eq!(net_totals(&summary), machine.totals);
    }
}

#[test]
fn the_truth_is_inside_the_error() {
    for seed in 0..5 {
        let (machine, summary) = recorded(seed, 700, 40.0, |_, _| ());
        expect_inside_the_error(&machine, &summary);
        assert!(totals(&summary).all(|(key, total)| total.net != machine.totals[&key]));
    }
}

#[test]
fn unrecorded_hooks_during_a_fold_are_inside_the_error() {
    for seed in 0..5 {
        let (machine, summary) = recorded(seed, 0, 0.0, |machine, note| {
            machine.run(1000).sync_all();
            let start = machine.now;
            machine.unrecorded = 3;
            machine.run(500).sync_all();
            machine.unrecorded = 0;
            note.lists.unhooking.insert((start, machine.now));
        });
        expect_inside_the_error(&machine, &summary);
        // The fold recorded four times its true cycles. Half of those are charged, and are the error.
        let unsure: u64 = summary.functions.iter().map(|f| f.own.unsure).sum();
        let truth = machine.grand_total();
        // Each CPU's first stretch after the fold is halved too.
        let off = summary.grand_total().net.abs_diff(truth + unsure / 2);
        assert!(off <= 3 * 1500, "{off} of {unsure}");
    }
}

#[test]
fn an_unmeasured_cost_is_estimated_with_a_wider_error() {
    let mut machine = Machine::new(1);
    machine.tracer = TRACER.map(|cost| 20 * cost);
    let trace = open(&machine.run(20_000).finish().bytes()).unwrap();
    machine::expect_same_when_calm(&trace);
    let summary = Summary::of(&trace, 0, &Method::default(), |_| ()).unwrap();
    let (truth, total) = (machine.grand_total(), summary.grand_total());
    assert!(!summary.overhead.measured && total.net.abs_diff(truth) <= total.error.cycles());
    assert!(
        total.error.cycles() < (total.gross - truth) / 10,
        "{total:?}"
    );
}
