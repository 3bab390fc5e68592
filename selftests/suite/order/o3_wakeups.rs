// SPDX-License-Identifier: GPL-2.0

//! O3: in 10,000 wake-ups across CPUs, the wakee never stamps before its waker: neither in clock
//! reads, nor from `sched_waking` to `sched_switch`.

use nix::{libc, sys::prctl};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use testlib::prelude::*;
use testlib::{
    ring::Record,
    tally::{receive, send, Both, Tally},
    tracefs::Format,
};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const WAKEUPS: u64 = 10_000;
/// How often each call of [`rally`] wakes the CPU that is behind. More would overfill the buffers.
const RALLY: u64 = 1000;
const STOP: [u64; 2] = [0; 2];

/// Tells one thread that the other has passed it stamps. Passes use the two futexes in turn, so
/// that a late wake-up for one pass cannot be mistaken for that of the next.
#[derive(Default)]
struct Bell([AtomicU32; 2]);

impl Bell {
    fn futex(&self, pass: u32, operation: i32, value: u32) -> bool {
        let word = self.0[pass as usize % 2].as_ptr();
        // SAFETY: The word outlives the call, and there is no timeout.
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, 0) >= 0 }
    }

    fn ring(&self, pass: u32) {
        self.0[pass as usize % 2].store(pass, SeqCst);
        self.futex(pass, libc::FUTEX_WAKE, 1);
    }

    /// Tells whether the thread slept until `ring` woke it. On PREEMPT_RT a voluntary switch alone
    /// does not show that, since it may be for any lock.
    fn wait(&self, pass: u32) -> Result<bool> {
        let mut woken = false;
        loop {
            let (seen, before) = (self.0[pass as usize % 2].load(SeqCst), cpu::switches()?);
            if seen == pass {
                return Ok(woken);
            }
            woken =
                self.futex(pass, libc::FUTEX_WAIT, seen) && cpu::switches()?.asleep > before.asleep;
        }
    }
}

/// Two threads pass their stamps back and forth. A pass counts if it woke the receiver.
fn rally(cpus: [usize; 2]) -> Result<Tally> {
    let (clocks, pipes) = (Both::open()?, [process::pipe()?, process::pipe()?]);
    let bells = <[Bell; 2]>::default();
    let tallies = cpu::on_each(&cpus, |side| {
        prctl::set_name(c"pmuclock-rally")?;
        let serve =
            |pass, stamps| send(&pipes[1 - side].1, stamps).map(|()| bells[1 - side].ring(pass));
        let mut tally = Tally::default();
        if side == 0 {
            serve(1, clocks.read()?)?;
        }
        for pass in 1.. {
            let woken = bells[side].wait(pass)?;
            let (ours, theirs) = (clocks.read()?, receive(&pipes[side].0)?);
            if theirs == STOP {
                break;
            }
            if woken {
                tally.add(theirs, ours);
            }
            if side == 1 && tally.pairs == RALLY {
                serve(pass, STOP)?;
                break;
            }
            serve(pass + u32::from(side == 0), clocks.read()?)?;
        }
        Ok(tally)
    })?;
    Ok(tallies.into_iter().fold(Tally::default(), Tally::merge))
}

fn instance(clock: &str) -> Result<Instance> {
    let instance = Instance::on(clock)?;
    instance.write(
        "events/sched/sched_waking/filter",
        r#"comm == "pmuclock-rally""#,
    )?;
    let either = r#"prev_comm == "pmuclock-rally" || next_comm == "pmuclock-rally""#;
    instance.write("events/sched/sched_switch/filter", either)?;
    instance.write("set_event", "sched_waking sched_switch\n")?;
    Ok(instance)
}

/// The records with their stamps on our clocks, in the true order that `counter` gives.
fn merge([truth, cycles, raw]: &[Instance; 3]) -> Result<Vec<(Record, [u64; 2])>> {
    let mut merged = Vec::new();
    for cpu in cpu::online() {
        let ours = cycles.records(cpu)?.into_iter().zip(raw.records(cpu)?);
        for (record, (cycles, raw)) in truth.records(cpu)?.into_iter().zip(ours) {
            ensure!(
                record.id() == cycles.id() && record.id() == raw.id(),
                "the instances disagree"
            );
            merged.push((record, [cycles.stamp, raw.stamp]));
        }
    }
    merged.sort_by_key(|(record, _)| record.stamp);
    Ok(merged)
}

fn judge(records: Vec<(Record, [u64; 2])>) -> Result<Tally> {
    let (waking, switch) = (
        Format::of("sched/sched_waking")?,
        Format::of("sched/sched_switch")?,
    );
    let (waking_id, wakee) = (waking.id()?, waking.offset("pid")?);
    let (prev, state) = (switch.offset("prev_pid")?, switch.offset("prev_state")?);
    let next = switch.offset("next_pid")?;
    let (mut woken, mut asleep, mut tally) = (HashMap::new(), HashMap::new(), Tally::default());
    for (record, stamps) in records {
        if record.id() == waking_id {
            woken.insert(record.field(wakee), stamps);
            continue;
        }
        // A task that was only preempted comes back whether or not anyone wakes it.
        asleep.insert(record.field(prev), record.field(state) & 0xff != 0);
        let next = record.field(next);
        if let (Some(waker), Some(true)) = (woken.remove(&next), asleep.get(&next)) {
            tally.add(waker, stamps);
        }
    }
    Ok(tally)
}

fn run() -> Result<()> {
    let cpus = skew::load()?.cpus();
    let instances = [instance("counter")?, instance(CYCLES)?, instance(RAW)?];
    let mut tallies = [Tally::default(), Tally::default()];
    while tallies.iter().any(|tally| tally.pairs < WAKEUPS) {
        let reads = rally(cpus)?;
        // Let the threads' last switches reach every instance.
        wait::sleep(ms(20));
        let [all_reads, all_records] = tallies;
        tallies = [
            all_reads.merge(reads),
            all_records.merge(judge(merge(&instances)?)?),
        ];
    }
    tallies[0].verdict("wake-ups, in reads")?;
    tallies[1].verdict("wake-ups, in trace records")
}
