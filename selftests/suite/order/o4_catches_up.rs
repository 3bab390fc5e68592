// SPDX-License-Identifier: GPL-2.0

//! O4: at a step, a CPU catches up with one that is ahead, though no task passes between them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use testlib::prelude::*;
use testlib::tally::{Both, Tally};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const ROUNDS: u64 = 10;

/// Waits by its own timer, so that the other thread never wakes it.
fn await_turn(turn: &AtomicU64, mine: u64) {
    while turn.load(SeqCst) != mine {
        wait::sleep(ms(2));
    }
}

fn run() -> Result<()> {
    let skew = skew::load()?;
    let (clocks, turn) = (Both::open()?, AtomicU64::new(0));
    let stamps = cpu::on_each(&skew.cpus(), |side| {
        let round = |round| {
            await_turn(&turn, 2 * round + side as u64);
            // The first side runs far ahead; the other steps as it wakes.
            if side == 0 {
                wait::spin(ms(30))
            } else {
                wait::sleep(ms(1))
            }
            let stamps = clocks.read();
            // Some ticks, with switches in which to publish.
            (0..6).for_each(|_| wait::sleep(ms(5)));
            turn.fetch_add(1, SeqCst);
            stamps
        };
        (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()
    })?;
    let mut tally = Tally::default();
    stamps[0]
        .iter()
        .zip(&stamps[1])
        .for_each(|(&ahead, &behind)| tally.add(ahead, behind));
    tally.verdict("steps")
}
