// SPDX-License-Identifier: GPL-2.0

//! Checks on perf's samples.

use crate::{perf::Record, prelude::*};

/// Expects that there are samples, all stamped in order from `before` to `after`.
pub fn expect_between(records: &[Record], before: u64, after: u64) -> Result<()> {
    ensure!(!records.is_empty(), "no samples");
    expect_ascending(before, records.iter().map(|record| record.stamp), after)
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
