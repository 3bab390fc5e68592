// SPDX-License-Identifier: GPL-2.0

//! A thread that keeps moving must never see the clock decrease.

use super::Outcome;
use anyhow::Result;
use pmuclock_record::cpus;
use std::time::{Duration, Instant};

const DURATION: Duration = Duration::from_secs(1);
/// The thread spins this long on every second CPU, so that the CPUs' counts drift apart.
const WORK: Duration = Duration::from_micros(100);

pub fn check(clock: &pmuclock::Clock, cpus: &[usize]) -> Result<Outcome> {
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
