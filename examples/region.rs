// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts the cycles that a region of code takes.

use pmuclock::{Clock, Error};
use std::{hint::black_box, process::ExitCode};

fn run() -> Result<(), Error> {
    let clock = Clock::open("pmu_cycles_raw")?;
    println!("mode: {}", clock.mode());
    loop {
        let start = clock.read_with_cpu()?;
        for i in 0..1_000_000 {
            black_box(i);
        }
        let end = clock.read_with_cpu()?;
        // Each CPU has its own count, which includes whatever else ran there meanwhile.
        if start.cpu == end.cpu {
            println!("{} cycles on CPU {}", end.value - start.value, end.cpu);
            return Ok(());
        }
    }
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("region: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
