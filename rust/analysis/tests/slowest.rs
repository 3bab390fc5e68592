// SPDX-License-Identifier: GPL-2.0

//! The costliest calls and the typical one, held against what the model machine knows.

#[allow(dead_code)]
mod machine;

use machine::{Machine, Truth};
use pmuclock_analysis::slowest::{Query, Single, Slowest};
use pmuclock_formats::tracedat::Context;
use std::cmp::Reverse;

fn find(machine: &Machine, function: &str) -> Option<Slowest> {
    let trace = machine::open(&machine.bytes()).unwrap();
    let (count, measure) = (7, 0);
    let query = Query {
        function,
        count,
        measure,
    };
    Slowest::find(&trace, 0, &machine::gross(), &query, |_| {}).unwrap()
}

fn machine(seed: u64) -> Machine {
    let mut machine = Machine::new(seed);
    machine.run(20_000).finish();
    // A stamp needs a sync record that is above it.
    (0..machine::CPUS).for_each(|cpu| machine.work(cpu));
    machine.sync_all();
    machine
}

fn total(single: &Single) -> u64 {
    single.chosen.spent[0].total.net as u64
}

fn truth<'a>(machine: &'a Machine, single: &Single) -> &'a Truth {
    let exit = single.chosen.call.exit;
    &machine.calls[&(exit.cpu, exit.stamp)][0]
}

#[test]
fn the_costliest_calls_and_the_median_are_found() {
    for seed in 0..4 {
        let machine = machine(seed);
        let found = find(&machine, "f3").unwrap();
        let mut all = Vec::from_iter(machine.calls.values().flatten());
        all.retain(|call| call.name == "f3");
        all.sort_by_key(|call| Reverse(call.total));
        let costliest = all[..7].iter().map(|call| call.total);
        assert!(found.calls.iter().map(total).eq(costliest));

        let context = all[0].context;
        all.retain(|call| call.context == context);
        let median = all[all.len() / 2].total;
        assert!(total(&found.typical).abs_diff(median) <= median / 250);
        assert_eq!(truth(&machine, &found.typical).context, context);
    }
}

#[test]
fn each_side_of_the_tree_adds_up_to_its_call() {
    for seed in 0..8 {
        let machine = machine(seed);
        let found = find(&machine, "f5").unwrap();
        for (side, single) in [&found.calls[0], &found.typical].into_iter().enumerate() {
            let spent = |index: usize| found.tree[index].branches[side].spent[0];
            let (truth, root) = (truth(&machine, single), &found.tree[0].branches[side]);
            assert_eq!((root.calls, spent(0).own.net as u64), (1, truth.own));
            assert_eq!(spent(0).total.net as u64, truth.total);
            for index in 0..found.tree.len() {
                let callees =
                    (0..found.tree.len()).filter(|&it| found.tree[it].parent == Some(index));
                let below: i64 = callees.map(|it| spent(it).total.net).sum();
                assert_eq!(spent(index).own.net + below, spent(index).total.net);
            }
        }
    }
}

#[test]
fn every_absence_is_found() {
    let machine = machine(9);
    let found = find(&machine, "f2").unwrap();
    let mut absences = 0;
    for single in found.calls.iter().chain([&found.typical]) {
        assert_eq!(
            single.absences.len() as u64,
            single.chosen.call.total.switches
        );
        assert!(single
            .absences
            .iter()
            .all(|it| it.ns().is_some() && !it.preempted));
        assert!(single
            .began_ns
            .is_some_and(|ns| (1 << 40..machine.now).contains(&ns)));
        assert!(single.absences.is_empty() || truth(&machine, single).context == Context::Task);
        absences += single.absences.len();
    }
    assert!(absences > 3);
    let root = &found.tree[0].branches[0];
    assert_eq!(root.absences, found.calls[0].absences.len() as u64);
}

#[test]
fn without_sync_records_no_time_is_made_up() {
    let mut machine = machine(9);
    machine.sync.clear();
    let found = find(&machine, "f2").unwrap();
    let mut absences = found
        .calls
        .iter()
        .flat_map(|call| &call.absences)
        .peekable();
    assert!(absences.peek().is_some() && absences.all(|it| it.ns().is_none()));
    assert!(found.calls.iter().all(|call| call.began_ns.is_none()));
    assert!(find(&machine, "f").is_none());
}
