// SPDX-License-Identifier: GPL-2.0

//! The `pmuclock` command. Each subcommand is a module with a `run` function.

mod convert;
mod export;
mod manual;
mod progress;
mod report;
mod selfcheck;
mod status;
mod vm;

use clap::{CommandFactory, Parser};
use pmuclock_record::{self as record, perf, say};
use std::{env, ffi::OsString, path::Path, process::ExitCode};

/// CPU cycles as a clock for perf and ftrace
#[derive(Parser)]
#[command(name = "pmuclock", version)]
enum Command {
    /// Run perf, and let `perf record -k` take the module's clocks, such as pmu_cycles
    Perf {
        /// perf's own command line
        args: Vec<OsString>,
    },
    /// Record a program, with what is needed to turn its cycles into time
    Record(record::Args),
    /// Show a trace's cycles per kernel function
    Report(report::Args),
    /// Put a profile on the wall clock
    Convert(convert::Args),
    /// Merge the recordings of a host and its guests into one timeline
    Export(export::Args),
    /// Say what works on this machine, what does not, and what to do about it
    Status(status::Args),
    /// Test the clocks on this machine for a few seconds, and print a report to paste into a bug
    Selfcheck,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    #[command(hide = true)]
    Manual,
    /// Run a program as the subject of a recording
    #[command(hide = true)]
    Admit(record::AdmitArgs),
    /// Undo a recording's changes once it has died
    #[command(hide = true)]
    Tidy(record::TidyArgs),
    /// Record this guest for its host, which speaks through stdin and stdout
    #[command(hide = true)]
    Agent,
    /// Give a running KVM guest the clock kvm_host, or take it away
    #[command(subcommand)]
    Vm(vm::Action),
    /// Print the QEMU arguments that give a KVM guest the clock kvm_host
    VmArgs(vm::args::Args),
}

impl Command {
    /// perf's arguments bypass clap, which would take `--` and `--help` for itself.
    fn from_env() -> Self {
        let args: Vec<OsString> = env::args_os().collect();
        match args.as_slice() {
            [program, rest @ ..] if Path::new(program).ends_with("perf") => {
                Self::Perf { args: rest.into() }
            }
            [_, command, rest @ ..] if command == "perf" => Self::Perf { args: rest.into() },
            _ => Self::parse_from(args),
        }
    }
}

fn main() -> ExitCode {
    let result = match Command::from_env() {
        Command::Perf { args } => perf::run(args),
        Command::Record(args) => record::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Selfcheck => selfcheck::run(),
        Command::Completions { shell } => manual::completions(Command::command(), shell),
        Command::Manual => manual::manual(Command::command()),
        Command::Admit(args) => record::admit(&args),
        Command::Tidy(args) => record::tidy(&args),
        Command::Agent => record::serve(),
        Command::Vm(action) => vm::run(&action),
        Command::VmArgs(args) => vm::args::run(&args),
    };
    result.unwrap_or_else(|error| {
        say!("{error:#}");
        ExitCode::FAILURE
    })
}
