// SPDX-License-Identifier: GPL-2.0

//! O2: a task's first perf record on a CPU follows all of its records on the last, including the
//! switch-out record and the samples that come after `sched_switch`.

use testlib::prelude::*;
use testlib::{
    perf::{Record, Ring},
    tally::Tally,
};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const MIGRATIONS: usize = 500;

/// The latest stamp of each stay on a CPU, with the earliest of the next.
fn hops(ring: &mut Ring) -> Result<Vec<(u64, u64)>> {
    let records = ring.records()?;
    let stays = Vec::from_iter(records.chunk_by(|a, b| a.cpu == b.cpu));
    let hop = |pair: &[&[Record]]| {
        let latest = pair[0].iter().map(|record| record.stamp).max();
        latest.zip(pair[1].iter().map(|record| record.stamp).min())
    };
    Ok(stays.windows(2).filter_map(hop).collect())
}

fn run() -> Result<()> {
    let cpus = skew::load()?.cpus();
    let attr = Attr::cycles()
        .period(pmu::speed(wait::spin)? / 2)
        .switches();
    let ring = |name| attr.clock(Device::open(name)?.id()).on_thread()?.ring();
    let (mut cycles, mut raw) = (ring(CYCLES)?, ring(RAW)?);
    let mut tally = Tally::default();
    for migration in 1..=MIGRATIONS {
        cpu::pin(cpus[migration % 2])?;
        for (cycles, raw) in hops(&mut cycles)?.into_iter().zip(hops(&mut raw)?) {
            tally.add([cycles.0, raw.0], [cycles.1, raw.1]);
        }
    }
    ensure!(
        tally.pairs == MIGRATIONS as u64,
        "perf saw {} migrations",
        tally.pairs
    );
    tally.verdict("migrations, in perf records")
}
