// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts the cycles that a region of code takes, whatever else the machine is doing. Under
//! `pmuclock record`, the region also appears by its name.

use pmuclock::{Error, Region, ThreadClock};
use std::{hint::black_box, process::ExitCode};

fn count_up() {
    let _region = Region::begin("count_up");
    for i in 0..10_000_000 {
        black_box(i);
    }
}

fn run() -> Result<(), Error> {
    let clock = ThreadClock::open()?;
    println!("mode: {}", clock.mode());
    // Otherwise the first region would connect to the module, and that would be counted.
    Region::connect()?;

    let start = clock.read()?;
    count_up();
    println!("{} cycles", clock.read()? - start);
    Ok(())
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
