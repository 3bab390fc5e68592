// SPDX-License-Identifier: GPL-2.0

//! A thread that hops between CPUs whose counts are far apart never sees `pmu_cycles` decrease,
//! though the kernel has not seen what it read. Nor does a task that it wakes.

use testlib::tally::{self, Tally};
use testlib::{library, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    let skew = skew::load()?;
    library::in_both_modes(|open| {
        let readers = [open(CYCLES)?, open(RAW)?];
        let read = || Ok::<_, anyhow::Error>([readers[0].read()?, readers[1].read()?]);
        let work = || wait::spin(ms(1) / 4);

        let mut hops = Tally::default();
        for hop in 0..1000 {
            work();
            let left = read()?;
            cpu::pin(skew.cpus()[hop % 2])?;
            hops.add(left, read()?);
        }
        hops.verdict("migrations")?;

        const WAKEUPS: usize = 200;
        let ((their_ear, our_mouth), (our_ear, their_mouth)) = (process::pipe()?, process::pipe()?);
        let wakee = Child::fork(|| {
            cpu::pin(skew.behind)?;
            for _ in 0..WAKEUPS {
                tally::receive(&their_ear)?;
                tally::send(&their_mouth, read()?)?;
            }
            Ok(())
        })?;
        cpu::pin(skew.ahead)?;
        let mut wakeups = Tally::default();
        for _ in 0..WAKEUPS {
            wait::until("the wakee to sleep", || Ok(wakee.is_asleep()))?;
            work();
            let woke = read()?;
            tally::send(&our_mouth, woke)?;
            // Sleeping would have the kernel read the counter anyway.
            work();
            wakeups.add(woke, tally::receive(&our_ear)?);
        }
        wakee.join()?;
        wakeups.verdict("wake-ups")
    })
}
