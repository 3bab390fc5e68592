// SPDX-License-Identifier: GPL-2.0

//! What a read costs, and what that says of promise K2.

use super::Outcome;
use anyhow::Result;
use pmuclock_core::clocks::ClockId;
use pmuclock_record::{latency, module::Status};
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

pub fn in_a_program(clock: &pmuclock::Clock) -> Result<String> {
    clock.read()?;
    Ok(format!(
        "{} ns, beside {} ns for CLOCK_MONOTONIC; {}",
        nanoseconds(|| clock.read()),
        nanoseconds(Instant::now),
        clock.mode(),
    ))
}

/// The time of a whole trace event on `mono_raw`, and how much longer one takes on each other clock.
pub fn in_a_trace() -> Result<String> {
    let ours = ClockId::ALL.map(ClockId::name);
    let times = latency::of_trace_event(&[&["mono_raw", "x86-tsc", "local"][..], &ours].concat())?;
    let mut parts = times.iter().map(|(clock, time)| match *clock {
        "mono_raw" => format!("{time:.1} ns on {clock}"),
        _ => format!("{:+.1} on {clock}", time - times[0].1),
    });
    Ok(Vec::from_iter(&mut parts).join(", "))
}

pub fn causes_no_exit(clock: &pmuclock::Clock, status: &Status) -> Outcome {
    /// No CPU leaves a guest and comes back as quickly as this.
    const EXIT_NS: u128 = 100;
    if let Some(why) = status.get("kvm_host.trapped") {
        return Outcome::Fail(why.into());
    }
    match nanoseconds(|| clock.read()) {
        time @ ..EXIT_NS => Outcome::Pass(format!("a read takes {time} ns, less than any exit")),
        time => Outcome::Skip(format!("a read takes {time} ns, which could hide an exit")),
    }
}
