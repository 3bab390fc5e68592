// SPDX-License-Identifier: GPL-2.0

//! Checks that stamps lie between two reads of their clock.

use crate::{perf::Record, prelude::*};

/// Expects that there are samples, all stamped in order from `before` to `after`.
pub fn expect_between(records: &[Record], before: u64, after: u64) -> Result<()> {
    let stamps = Vec::from_iter(records.iter().map(|record| record.stamp));
    expect_within(before, &stamps, after)
}

/// Expects at least one stamp, and all in order from `before` to `after`.
pub fn expect_within(before: u64, stamps: &[u64], after: u64) -> Result<()> {
    ensure!(!stamps.is_empty(), "no stamps");
    expect_ascending(before, stamps.iter().copied(), after)
}

pub fn expect_ascending(before: u64, stamps: impl Iterator<Item = u64>, after: u64) -> Result<()> {
    let mut last = before;
    for stamp in stamps.chain([after]) {
        ensure!(
            stamp >= last,
            "{stamp} follows {last}, in {before}..{after}"
        );
        last = stamp;
    }
    Ok(())
}
