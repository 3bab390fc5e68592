// SPDX-License-Identifier: GPL-2.0

//! The order of stamps: between steps, across migrations and wake-ups, and between the two ways to read.

use super::Outcome;
use anyhow::Result;
use pmuclock_record::cpus;
use std::io::{Read, Write};
use std::time::{Duration, Instant};
use std::{mem, os::unix::net::UnixStream, thread};

const DURATION: Duration = Duration::from_secs(1);
/// The thread spins this long on every second CPU, so that the CPUs' counts drift apart.
const WORK: Duration = Duration::from_micros(100);

/// A thread that keeps moving must never see the clock decrease.
pub fn migrations(clock: &pmuclock::Clock, cpus: &[usize]) -> Result<Outcome> {
    if cpus.len() < 2 {
        return Ok(Outcome::Skip("it needs two CPUs".into()));
    }
    let (began, mut moves, mut backward) = (Instant::now(), 0, 0);
    for (n, &cpu) in cpus.iter().enumerate().cycle() {
        let before = clock.read()?;
        cpus::move_to(cpu)?;
        backward += u32::from(clock.read()? < before);
        moves += 1;
        let arrived = Instant::now();
        while n % 2 == 0 && arrived.elapsed() < WORK {}
        if began.elapsed() > DURATION && moves > cpus.len() {
            break;
        }
    }
    Ok(Outcome::judge(
        backward == 0,
        format!("{backward} of {moves} went backward"),
    ))
}

/// The first CPU on which the clock does not advance. Every test of order would pass there.
pub fn standstill(clock: &pmuclock::Clock, cpus: &[usize]) -> Result<Option<usize>> {
    for &cpu in cpus {
        cpus::move_to(cpu)?;
        let (start, first) = (Instant::now(), clock.read()?);
        while start.elapsed() < WORK {}
        if clock.read()? == first {
            return Ok(Some(cpu));
        }
    }
    Ok(None)
}

/// How often this thread has slept, and how often it has been preempted.
pub fn switches() -> (i64, i64) {
    // SAFETY: Zeroes are a valid `rusage`, which is there to be written.
    let usage = unsafe {
        let mut usage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    (usage.ru_nvcsw, usage.ru_nivcsw)
}

/// Without a context switch, the ordered clock must count just what the raw one does.
pub fn between_steps(ordered: &pmuclock::Clock, raw: &pmuclock::Clock) -> Result<Outcome> {
    let bracket = || anyhow::Ok([raw.read()?, ordered.read()?, raw.read()?]);
    let (began, mut spans, mut wrong) = (Instant::now(), 0, 0);
    while began.elapsed() < DURATION / 2 {
        let (before, start, first) = (switches(), Instant::now(), bracket()?);
        while start.elapsed() < WORK {}
        let last = bracket()?;
        if switches() == before {
            let allowed = last[0].wrapping_sub(first[2])..=last[2].wrapping_sub(first[0]);
            wrong += u32::from(!allowed.contains(&last[1].wrapping_sub(first[1])));
            spans += 1;
        }
    }
    Ok(match spans {
        0 => Outcome::Skip("the thread never kept its CPU".into()),
        _ => Outcome::judge(
            wrong == 0,
            format!("{wrong} of {spans} differences were inexact"),
        ),
    })
}

/// A thread that another wakes must stamp no earlier than its waker did, on another CPU.
pub fn wakeups(clock: &pmuclock::Clock, cpus: &[usize]) -> Result<Outcome> {
    let [first, .., last] = *cpus else {
        return Ok(Outcome::Skip("it needs two CPUs".into()));
    };
    // On one socket, taking an answer would wake the sleeper too.
    let ((mut stamps, mut their_stamps), (mut answers, mut their_answers)) =
        (UnixStream::pair()?, UnixStream::pair()?);
    let sleeper = move || {
        cpus::move_to(last)?;
        let (mut stamp, mut woken, mut early) = ([0; 8], 0, 0);
        loop {
            let before = switches().0;
            if their_stamps.read_exact(&mut stamp).is_err() {
                return anyhow::Ok((woken, early));
            }
            let now = clock.read()?;
            // Nothing is promised to a thread that found its data ready.
            if switches().0 != before {
                woken += 1;
                early += u32::from(now < u64::from_ne_bytes(stamp));
            }
            their_answers.write_all(&[0])?;
        }
    };
    let (woken, early) = thread::scope(|scope| {
        let sleeper = scope.spawn(sleeper);
        let mut wake = move || {
            cpus::move_to(first)?;
            let began = Instant::now();
            while began.elapsed() < DURATION {
                // This CPU gets ahead while the other idles.
                let start = Instant::now();
                while start.elapsed() < WORK {}
                stamps.write_all(&clock.read()?.to_ne_bytes())?;
                answers.read_exact(&mut [0])?;
            }
            anyhow::Ok(())
        };
        let woke = wake();
        drop(wake);
        let counts = sleeper
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        woke.map(|()| counts)
    })?;
    Ok(match woken {
        0 => Outcome::Skip("the thread never slept".into()),
        _ => Outcome::judge(
            early == 0,
            format!("{early} of {woken} came before their waker"),
        ),
    })
}

/// On each CPU, a direct read must lie between two of the kernel's.
pub fn direct(clock: &pmuclock::Clock, name: &str, cpus: &[usize]) -> Result<Outcome> {
    const READS: usize = 200;
    let (kernel, mut outside) = (pmuclock::Clock::open_system_call(name)?, 0);
    for &cpu in cpus {
        cpus::move_to(cpu)?;
        if let mode @ pmuclock::Mode::SystemCall(_) = clock.mode() {
            return Ok(Outcome::Skip(format!("CPU {cpu} reads by {mode}")));
        }
        for _ in 0..READS {
            outside += u32::from(![kernel.read()?, clock.read()?, kernel.read()?].is_sorted());
        }
    }
    let detail = format!(
        "{outside} of {} lay outside the kernel's",
        READS * cpus.len()
    );
    Ok(Outcome::judge(outside == 0, detail))
}
