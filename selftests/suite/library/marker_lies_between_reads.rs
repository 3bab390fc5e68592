// SPDX-License-Identifier: GPL-2.0

//! A marker that is written between two reads lies between them in the trace.

use std::io::Write;
use testlib::{library, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

const MARKERS: usize = 400;

fn run() -> Result<()> {
    module::load()?;
    let cpus = cpu::online();
    library::in_both_modes(|open| {
        for name in CYCLE_CLOCKS {
            let (reader, instance) = (open(name)?, Instance::on(name)?);
            let (mut marker, mut reads) = (instance.raw_marker()?, Vec::new());
            for number in 0..MARKERS {
                cpu::pin(cpus[number / 4 % cpus.len()])?;
                let before = reader.read_with_cpu()?;
                marker.write_all(&(number as u64).to_le_bytes())?;
                reads.push((before, reader.read()?));
            }
            let mut found = 0;
            for &cpu in &cpus {
                for record in instance.records(cpu)? {
                    let ((before, after), stamp) = (reads[record.marker() as usize], record.stamp);
                    let right = before.cpu as usize == cpu && before.value < stamp && stamp < after;
                    ensure!(
                        right,
                        "{name}: {stamp} on CPU {cpu}, between {before:?} and {after}"
                    );
                    found += 1;
                }
            }
            ensure!(found == MARKERS, "only {found} markers are in the trace");
            note!("{name}: all {found} markers lie between their reads");
        }
        Ok(())
    })
}
