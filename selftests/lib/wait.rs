// SPDX-License-Identifier: GPL-2.0

//! Waiting, asleep and busy.

use anyhow::{ensure, Result};
use std::{
    hint::black_box,
    time::{Duration, Instant},
};

pub use std::thread::sleep;

/// Far beyond any promise, so that a starved VM fails no test.
const PATIENCE: Duration = Duration::from_secs(20);

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Polls until `done`, and gives the time that took.
pub fn until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<Duration> {
    let start = Instant::now();
    while !done()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(ms(20));
    }
    Ok(start.elapsed())
}

/// Keeps this CPU busy in user space.
pub fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        for i in 0..2000 {
            black_box(i);
        }
    }
}
