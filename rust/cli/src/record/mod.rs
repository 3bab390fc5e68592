// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record`: runs a stock recorder, and keeps what the analysis needs beside its events.

mod child;
mod graph;
mod instance;
mod profile;
mod stream;
mod subject;
mod switch;
mod sync;
mod top;
mod trace;
mod trace_cmd;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use pmuclock_analysis::timeline::Clock;
use std::{ffi::OsString, path::PathBuf, process::ExitCode};

#[derive(clap::Args)]
pub struct Args {
    /// Trace this kernel function and all that it calls; * matches anything [default: every
    /// function, unless -e is given]
    #[arg(short, long, value_name = "FUNCTION", conflicts_with = "perf")]
    graph: Vec<String>,
    /// Record this trace event, named as for trace-cmd
    #[arg(short, long, conflicts_with = "perf")]
    event: Vec<String>,
    /// Trace this process and its new children; a program then only sets the duration
    #[arg(short, long, conflicts_with = "perf")]
    pid: Vec<u32>,
    /// Trace the whole system while the program runs [default with neither a program nor --pid]
    #[arg(short, long, conflicts_with_all = ["perf", "pid"])]
    all: bool,
    /// Keep only the latest events that fit the buffers
    #[arg(long, conflicts_with = "perf")]
    flight_recorder: bool,
    /// The size of each CPU's buffer of events [default: 16384, and at most 256 MB in all]
    #[arg(long, value_name = "KB", conflicts_with = "perf")]
    buffer_kb: Option<u32>,
    /// Record a profile with perf instead, and give `perf record` these options
    #[arg(long, value_name = "OPTIONS", num_args = 0..=1,
          require_equals = true, default_missing_value = "")]
    perf: Option<OsString>,
    /// The file to write, which must not exist [default: trace.dat, or perf.data]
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
    match &args.perf {
        Some(options) => profile::record(args, options),
        None => trace::record(args),
    }
}
