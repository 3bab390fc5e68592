// SPDX-License-Identifier: GPL-2.0

//! O3: a child stamps no earlier than its parent did, on whichever CPU it starts.

use testlib::prelude::*;
use testlib::tally::{receive, send, Both, Tally};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    let skew = skew::load()?;
    let (clocks, (ear, mouth)) = (Both::open()?, process::pipe()?);
    let mut tally = Tally::default();
    for _ in 0..100 {
        // The scheduler starts the child on the idler of the two.
        cpu::pin(skew.ahead)?;
        cpu::allow(&skew.cpus())?;
        wait::spin(ms(1));
        let parent = clocks.read()?;
        Child::fork(|| send(&mouth, clocks.read()?))?.join()?;
        tally.add(parent, receive(&ear)?);
    }
    tally.verdict("forks")
}
