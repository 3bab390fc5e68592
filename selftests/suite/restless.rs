// SPDX-License-Identifier: GPL-2.0

//! A program that sleeps, migrates and changes its CPU's speed, and marks moments with an `lseek`
//! to 4242. For each it prints `CLOCK_MONOTONIC` and `CLOCK_MONOTONIC_RAW` before, then after.

use nix::time::ClockId;
use std::{
    fs::File,
    io::{Seek, SeekFrom},
    time::Duration,
};
use testlib::{clock, prelude::*};

pub fn run() -> Result<()> {
    let (mut null, cpus, mut lines) = (File::open("/dev/null")?, cpu::online(), String::new());
    let now = || anyhow::Ok((clock::read(ClockId::CLOCK_MONOTONIC)?, clock::nanoseconds()));
    for turn in 0..400 {
        match turn % 16 {
            0 => cpu::pin(cpus[turn / 16 % cpus.len()])?,
            5 | 12 => wait::sleep(ms(turn as u64 % 7)),
            9 if emulator::has_pmu() => {
                emulator::restore_mhz(cpu::current()?, [4000, 200, 1500][turn % 3])?
            }
            _ => wait::spin(Duration::from_micros(turn as u64 * 37 % 1500)),
        }
        let (before, _, after) = (now()?, null.seek(SeekFrom::Start(4242))?, now()?);
        lines += &format!("{} {} {} {}\n", before.0, before.1, after.0, after.1);
    }
    print!("{lines}");
    Ok(())
}
