// SPDX-License-Identifier: GPL-2.0

//! `pmuclock status`: what works on this machine, what does not, and what to do about it.

mod machine;
mod report;

use anyhow::Result;
use pmuclock_record::module::Status;
use report::Report;
use std::{
    io::{self, Write},
    process::ExitCode,
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, as Documentation/status.md specifies
    #[arg(long)]
    json: bool,
}

/// Succeeds whenever it can report, whatever the report says.
pub fn run(args: &Args) -> Result<ExitCode> {
    pmuclock_record::sweep();
    let status = Status::read()?;
    let report = Report {
        version: report::VERSION,
        loaded: status.is_some(),
        clocks: status.as_ref().map(report::clocks).unwrap_or_default(),
        checks: machine::checks(status.as_ref()),
        module: status.map(|status| status.0).unwrap_or_default(),
    };
    let text = if args.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.to_string()
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
