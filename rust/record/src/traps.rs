// SPDX-License-Identifier: GPL-2.0

//! Measures what reporting a region or a uprobed function costs, in the recording's own buffer.

use crate::{cpus, instance::Instance, instance::Pipe, setup::Buffers};
use anyhow::{Context, Result};
use pmuclock_analysis::calls::TrapCost;
use pmuclock_formats::tracedat::marks::{MarkLayout, Trap};
use pmuclock_formats::tracedat::{graph::Layout, Lists, Measurement, Symbols};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

/// The buffer is read after each batch of rounds, so a small one will do.
const BATCHES: usize = 8;
const ROUNDS: usize = 6;
/// On a large machine only so many CPUs are measured, spread evenly over it.
const MOST_CPUS: usize = 8;

// Two functions that do nothing. The kernel emulates the jump with which the first begins, and
// single-steps the move with which the second does.
macro_rules! empty_functions {
    ($jump:literal, $move:literal) => {
        std::arch::global_asm!(
            ".pushsection .text",
            ".globl pmuclock_emulated, pmuclock_stepped",
            ".hidden pmuclock_emulated, pmuclock_stepped",
            ".balign 16",
            concat!("pmuclock_emulated: ", $jump, " 2f"),
            "2: ret",
            concat!("pmuclock_stepped: ", $move),
            "ret",
            ".popsection",
        );
    };
}
#[cfg(target_arch = "x86_64")]
empty_functions!("jmp", "mov eax, eax");
#[cfg(target_arch = "aarch64")]
empty_functions!("b", "mov x0, x0");

// SAFETY: They are defined above, take nothing, and change only a register that a call may change.
unsafe extern "C" {
    safe fn pmuclock_emulated();
    safe fn pmuclock_stepped();
}

/// This program's file, and where the two empty functions lie in it.
pub fn empty_functions() -> Result<(File, [u64; 2])> {
    let maps = fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    let offset = |address: u64| {
        let within = |line: &str| {
            let mut words = line
                .split([' ', '-'])
                .map(|word| u64::from_str_radix(word, 16));
            let (start, end) = (words.next()?.ok()?, words.next()?.ok()?);
            let offset = u64::from_str_radix(line.split(' ').nth(2)?, 16).ok()?;
            (start..end)
                .contains(&address)
                .then(|| address - start + offset)
        };
        maps.lines()
            .find_map(within)
            .context("cannot find this program's own code")
    };
    let [first, second] = [pmuclock_emulated, pmuclock_stepped].map(|it| it as usize as u64);
    Ok((
        File::open("/proc/self/exe")?,
        [offset(first)?, offset(second)?],
    ))
}

/// Measures the traps that `lists` says the recording has, and adds their costs to it for `turn`. It
/// gives the functions that must not be folded if those costs are to hold.
///
/// The buffer of events must be switched off. If there was anything to measure, it is empty
/// afterwards, and its pid filters name only a thread that has ended.
pub fn measure(
    Buffers {
        events, counters, ..
    }: &Buffers,
    pipes: &[Pipe],
    (layout, symbols): (&Layout, &Symbols),
    (unit, turn): (&str, u32),
    lists: &mut Lists,
) -> Result<BTreeSet<u64>> {
    let is_used = |trap: &Trap| match trap {
        Trap::Region => lists.user.has_regions,
        _ => !lists.user.functions.is_empty(),
    };
    let traps = Vec::from_iter(Trap::ALL.into_iter().filter(is_used));
    let (mut costs, mut roots) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    if traps.is_empty() {
        return Ok(roots);
    }
    let marks = MarkLayout::of(|system, name| Instance::top().format(system, name))?;
    let measured = crate::in_thread(|| {
        let tid = crate::thread_id();
        for filter in events.having(["set_ftrace_pid", "set_event_pid"]) {
            events.write(filter, &tid.to_string())?;
        }
        let (allowed, isolated) = (cpus::allowed()?, cpus::isolated());
        let is_usable = |cpu| allowed.contains(&cpu) && !isolated.contains(&cpu);
        let usable = Vec::from_iter(pipes.iter().filter(|pipe| is_usable(pipe.cpu as usize)));
        for pipe in usable
            .iter()
            .step_by(usable.len().div_ceil(MOST_CPUS).max(1))
        {
            // The move fails if the CPU has just gone offline.
            if cpus::move_to(pipe.cpu as usize).is_err() {
                continue;
            }
            let mut block = vec![0; 256 * pipe.page_size];
            for &trap in &traps {
                let (mut cost, mut readings) = (TrapCost::new(layout, &marks, symbols), Vec::new());
                counters.empty();
                for _ in 0..BATCHES {
                    events.write("tracing_on", "1")?;
                    make(trap);
                    events.write("tracing_on", "0")?;
                    cost.add_batch(tid, pipe.read(&mut block)?.chunks(pipe.page_size))?;
                    readings.extend(counters.take(pipe.cpu));
                }
                // Without function_graph, there are no calls and nothing is known of their cost.
                let call = lists.overhead.get(&(pipe.cpu, turn)).copied();
                let call = call.or_else(|| Measurement::pool(lists.overhead.values()));
                let all = costs.entry((unit.to_owned(), trap, turn)).or_default();
                all.extend(cost.measure(call.unwrap_or_default(), Some));
                for (event, name) in counters.names.iter().enumerate() {
                    let count = |stamp| {
                        let index = readings.binary_search_by_key(&stamp, |reading| reading.0);
                        Some(readings[index.ok()?].1[event])
                    };
                    let calls = lists.counted_overhead.get(&event);
                    let call = calls.and_then(|calls| calls.get(&(pipe.cpu, turn)));
                    let all = costs.entry((name.clone(), trap, turn)).or_default();
                    all.extend(call.and_then(|&call| cost.measure(call, count)));
                }
                roots.append(&mut cost.roots);
            }
        }
        Ok(())
    });
    events.write("tracing_on", "0")?;
    counters.empty();
    events.empty().and(measured)?;
    for (key, all) in costs {
        lists
            .user
            .costs
            .extend(Measurement::pool(all.iter()).map(|cost| (key, cost)));
    }
    Ok(roots)
}

/// Each kind has a loop of its own, so that nothing else runs between two rounds.
fn make(trap: Trap) {
    match trap {
        Trap::Region => (0..ROUNDS).for_each(|_| drop(pmuclock::Region::begin("calibration"))),
        Trap::Function => (0..ROUNDS).for_each(|_| pmuclock_emulated()),
        Trap::SteppedFunction => (0..ROUNDS).for_each(|_| pmuclock_stepped()),
    }
}
