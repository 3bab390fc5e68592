// SPDX-License-Identifier: GPL-2.0

//! O2: in 10,000 migrations, neither a task's reads nor its trace records go backward.

use std::io::Write;
use testlib::prelude::*;
use testlib::tally::{Both, Tally};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

const MIGRATIONS: usize = 10_000;

fn run() -> Result<()> {
    let cpus = skew::load()?.cpus();
    let (clocks, instances) = (Both::open()?, [Instance::on(CYCLES)?, Instance::on(RAW)?]);
    let markers = [instances[0].raw_marker()?, instances[1].raw_marker()?];
    let (mut reads, mut left) = (Tally::default(), None);
    for stay in 0..=MIGRATIONS {
        cpu::pin(cpus[stay % 2])?;
        let arrived = clocks.read()?;
        left.inspect(|&left| reads.add(left, arrived));
        for mut marker in &markers {
            marker.write_all(&(stay as u64).to_le_bytes())?;
        }
        left = Some(clocks.read()?);
    }
    reads.verdict("migrations, in reads")?;

    let mut stamps = vec![[0; 2]; MIGRATIONS + 1];
    for (clock, instance) in instances.iter().enumerate() {
        for cpu in cpus {
            for record in instance.records(cpu)? {
                stamps[record.marker() as usize][clock] = record.stamp;
            }
        }
    }
    ensure!(!stamps.as_flattened().contains(&0), "records are missing");
    let mut records = Tally::default();
    stamps
        .windows(2)
        .for_each(|pair| records.add(pair[0], pair[1]));
    records.verdict("migrations, in trace records")
}
