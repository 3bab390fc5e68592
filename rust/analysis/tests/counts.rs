// SPDX-License-Identifier: GPL-2.0

//! Counted events against a model machine's truth, through sleep, interrupts and migration.

#[allow(dead_code)]
mod machine;

use machine::{open, Machine};
use pmuclock_analysis::calls::{Calls, Method};
use pmuclock_analysis::summary::Summary;

fn recorded(clock: &'static str, seed: u64) -> Machine {
    let mut machine = Machine::on(clock, seed);
    machine.tracer = [800, 848];
    machine.run(5000).finish().note_counts();
    machine
}

fn summary(machine: &Machine) -> Summary {
    let trace = open(&machine.bytes()).unwrap();
    Summary::of(&trace, 0, &Method::default(), |_| ()).unwrap()
}

/// Compares each call's first event with the truth, and tells how many calls there were.
fn check_calls(machine: &Machine) -> usize {
    let trace = open(&machine.bytes()).unwrap();
    let mut events = trace.events_of(&[0]).unwrap();
    let mut calls = Calls::new(&trace, 0, &Method::default()).unwrap();
    let mut checked = 0;
    while let Some(item) = events.next().unwrap() {
        if let Some(call) = calls.feed(&item).unwrap().filter(|it| it.doubt.is_none()) {
            let truth = &machine.calls[&(call.exit.cpu, call.exit.stamp)][0];
            let (_, counted) = calls.counted().next().unwrap();
            let found = [
                counted.own.net,
                counted.total.cycles.net,
                counted.total.interrupts,
            ];
            let truth = [truth.own, truth.total, truth.interrupts];
            assert_eq!(found, truth.map(|figure| 3 * figure as i64), "{call:?}");
            checked += 1;
        }
    }
    checked
}

#[test]
fn every_call_is_charged_its_events_net_of_the_tracer() {
    for (seed, clock) in (0..).zip(["pmu_cycles", "pmu_cycles", "pmu_instructions"]) {
        let machine = recorded(clock, seed);
        assert_eq!(check_calls(&machine), machine.calls.len());
    }
}

#[test]
fn an_event_that_does_not_happen_is_no_stopped_counter() {
    let machine = recorded("pmu_cycles", 1);
    let summary = summary(&machine);
    let misses = &summary.counts[1];
    assert!(misses.unit == "cache_misses" && misses.left_out.is_empty());
    let happened = machine.readings.iter().map(|cpu| cpu.last().unwrap().1[1]);
    assert_eq!(misses.grand_total().net, happened.sum());
    for (index, function) in summary.paths.functions.iter().enumerate() {
        let totals = &misses.functions[index];
        assert_eq!(totals.calls, summary.functions[index].calls);
        assert_eq!(totals.own.net > 0, function.name == "f3");
    }
}

#[test]
fn missing_counts_are_never_estimated() {
    let mut machine = recorded("pmu_cycles", 2);
    machine.readings[0].drain(100..150);
    machine.readings[2].remove(700);
    assert!((1000..machine.calls.len()).contains(&check_calls(&machine)));
    let found = summary(&machine).findings;
    assert_eq!((found.losses, found.without_counts), (2, 51));
}
