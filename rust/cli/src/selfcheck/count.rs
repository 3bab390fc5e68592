// SPDX-License-Identifier: GPL-2.0

//! A clock that counts, against a second counter that perf reads in its own way.

use super::{order, Outcome};
use anyhow::{Context, Result};
use perf_event_open_sys::{bindings, perf_event_open};
use pmuclock_core::clocks::ClockId;
use pmuclock_record::cpus;
use std::{
    fs::File,
    io::{self, Read},
    os::fd::FromRawFd,
    time::{Duration, Instant},
};

/// This time is divided among the CPUs. If they are few, each runs long enough to overflow 31 bits.
const DURATION: Duration = Duration::from_secs(2);
const SHORTEST: Duration = Duration::from_micros(100);
/// Perf pauses the two counters a few cycles apart at every interrupt.
const TOLERANCE: f64 = 0.001;

/// `pid` and `cpu` are as for `perf_event_open`.
pub fn open_counter(
    pid: i32,
    cpu: i32,
    adjust: impl FnOnce(&mut bindings::perf_event_attr),
) -> io::Result<File> {
    let mut attr = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_HARDWARE,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: bindings::PERF_COUNT_HW_CPU_CYCLES.into(),
        ..Default::default()
    };
    attr.set_pinned(1);
    adjust(&mut attr);
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: The attributes are valid and state their size.
    match unsafe { perf_event_open(&mut attr, pid, cpu, -1, flags) } {
        // SAFETY: The descriptor is new, and nothing else owns it.
        descriptor @ 0.. => Ok(unsafe { File::from_raw_fd(descriptor) }),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn read(mut counter: &File) -> Result<u64> {
    let mut bytes = [0; 8];
    let read = counter.read_exact(&mut bytes);
    read.context("perf has no second counter free: stop what pins the others")?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Perf's count just before and just after the clock's.
fn bracket(counter: &File, clock: &pmuclock::Clock) -> Result<[u64; 3]> {
    Ok([read(counter)?, clock.read()?, read(counter)?])
}

/// How far the clock's count between two brackets lies outside what perf's allow, as a fraction.
fn error(first: [u64; 3], last: [u64; 3]) -> f64 {
    let since = |to: u64, from: u64| to as f64 - from as f64;
    let (least, most) = (since(last[0], first[2]), since(last[2], first[0]));
    let counted = since(last[1], first[1]);
    (least - counted).max(counted - most).max(0.0) / most.max(1.0)
}

/// A clock with steps is compared only over the time in which it made none.
pub fn check(
    clock: &pmuclock::Clock,
    id: ClockId,
    cpus: &[usize],
    exclude_guest: bool,
) -> Result<Outcome> {
    let (event, unit) = match id {
        ClockId::Instructions => (bindings::PERF_COUNT_HW_INSTRUCTIONS, "instructions a ns"),
        _ => (bindings::PERF_COUNT_HW_CPU_CYCLES, "GHz"),
    };
    let (mut worst, mut rates) = ((0.0, cpus[0]), Vec::new());
    for &cpu in cpus {
        cpus::move_to(cpu)?;
        let counter = match open_counter(-1, cpu as i32, |attr| {
            attr.config = event.into();
            attr.set_exclude_guest(exclude_guest.into());
        }) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Ok(Outcome::Skip("only root may count a whole CPU".into()));
            }
            counter => counter.with_context(|| format!("perf cannot count on CPU {cpu}"))?,
        };
        let mut time = DURATION / cpus.len() as u32;
        let (first, last, elapsed) = loop {
            let before = order::switches();
            let (began, first) = (Instant::now(), bracket(&counter, clock)?);
            while began.elapsed() < time {}
            let last = bracket(&counter, clock)?;
            if !id.has_steps() || order::switches() == before {
                break (first, last, began.elapsed());
            }
            time /= 2;
            if time < SHORTEST {
                return Ok(Outcome::Skip(format!("CPU {cpu} is too busy")));
            }
        };
        rates.push(last[1].saturating_sub(first[1]) as f64 / elapsed.as_nanos() as f64);
        if error(first, last) > worst.0 {
            worst = (error(first, last), cpu);
        }
    }
    rates.sort_by(f64::total_cmp);
    let detail = format!(
        "{} CPUs at {:.2} to {:.2} {unit}, off by at most {:.4}% (CPU {})",
        cpus.len(),
        rates[0],
        rates[rates.len() - 1],
        100.0 * worst.0,
        worst.1
    );
    let passed = worst.0 <= TOLERANCE && rates[0] > 0.0;
    Ok(Outcome::judge(passed, detail))
}

#[cfg(test)]
mod tests {
    use super::error;

    #[test]
    fn only_a_count_outside_the_brackets_is_an_error() {
        let first = [0, 5000, 10];
        for (counted, expected) in [
            (980, 0.0),
            (1000, 0.0),
            (970, 0.01),
            (1010, 0.01),
            (0, 0.98),
        ] {
            assert_eq!(error(first, [990, 5000 + counted, 1000]), expected);
        }
    }
}
