// SPDX-License-Identifier: GPL-2.0

//! O2: it holds for threads that the scheduler moves, or another thread does, in mid-read.

use nix::unistd::gettid;
use std::sync::{
    atomic::{AtomicBool, Ordering::Relaxed},
    Barrier, Mutex,
};
use testlib::prelude::*;
use testlib::tally::{Both, Tally};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const READERS: usize = 3;
const PUSHES: usize = 150;

fn run() -> Result<()> {
    let cpus = skew::load()?.cpus();
    let (clocks, done) = (Both::open()?, AtomicBool::new(false));
    let (readers, ready) = (Mutex::new(Vec::new()), Barrier::new(READERS + 1));
    let read = || {
        readers.lock().unwrap().push(gettid());
        ready.wait();
        let (mut tally, mut last) = (Tally::default(), clocks.read()?);
        while !done.load(Relaxed) {
            let now = clocks.read()?;
            tally.add(last, now);
            last = now;
        }
        Ok(tally)
    };
    let push = || {
        ready.wait();
        for push in 0..PUSHES {
            // To one CPU, to the other, and then wherever the load balancer likes.
            let allowed = [&cpus[..1], &cpus[1..], &cpus][push / READERS % 3];
            cpu::confine(readers.lock().unwrap()[push % READERS], allowed)?;
            wait::sleep(ms(2));
        }
        done.store(true, Relaxed);
        Ok(Tally::default())
    };
    let tallies = cpu::on_each(&[cpus[0]; READERS + 1], |thread| match thread {
        0 => push(),
        _ => read(),
    })?;
    tallies
        .into_iter()
        .fold(Tally::default(), Tally::merge)
        .verdict("pairs of reads")
}
