// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record`: runs a stock recorder, and keeps what the analysis needs beside its events.

mod child;
mod instance;
mod profile;
mod stream;
mod sync;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use pmuclock_analysis::timeline::Clock;
use std::{ffi::OsString, path::PathBuf, process::ExitCode};

#[derive(clap::Args)]
pub struct Args {
    /// Record a profile with perf, and give `perf record` these options
    #[arg(long, value_name = "OPTIONS", required = true, num_args = 0..=1,
          require_equals = true, default_missing_value = "")]
    perf: Option<OsString>,
    /// The file to write, which must not exist [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The clock of the stamps
    #[arg(long, default_value = "pmu_cycles",
          value_parser = PossibleValuesParser::new(Clock::ALL.map(Clock::name))
              .try_map(|name| Clock::named(&name).ok_or("no such clock")))]
    clock: Clock,
    /// The size of each CPU's buffer of sync records [default: the kernel's]
    #[arg(long, value_name = "KB")]
    sync_buffer_kb: Option<u32>,
    /// The program to run, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    profile::record(args, args.perf.as_deref().unwrap_or_default())
}
