// SPDX-License-Identifier: GPL-2.0

//! What a read costs a program. It is reported and never judged.

use anyhow::Result;
use std::{hint::black_box, time::Instant};

/// The quickest of several batches, which is the one that nothing interrupted.
fn nanoseconds<T>(read: impl Fn() -> T) -> u128 {
    const READS: u128 = 200;
    let batch = |_| {
        let began = Instant::now();
        (0..READS).for_each(|_| drop(black_box(read())));
        began.elapsed().as_nanos() / READS
    };
    (0..25).map(batch).min().unwrap_or_default()
}

pub fn measure(clock: &pmuclock::Clock) -> Result<String> {
    clock.read()?;
    Ok(format!(
        "{} ns, beside {} ns for CLOCK_MONOTONIC; {}",
        nanoseconds(|| clock.read()),
        nanoseconds(Instant::now),
        clock.mode(),
    ))
}
