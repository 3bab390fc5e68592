// SPDX-License-Identifier: GPL-2.0

//! The benchmarks. To add one, write a module with a `run` function and list it here.

mod context_switch;
mod convert;
mod guest_read;
mod library_read;
mod measure;
mod perf_sample;
mod recording;
mod report;
mod trace_event;
mod vm_entry;

use clap::Parser;
use std::process::ExitCode;
use testlib::{
    prelude::*,
    sandbox::{Outcome, Sandbox},
};

type Benchmark = (&'static str, &'static [Need], fn() -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("trace_event", &[Need::Pmu], trace_event::run),
    ("perf_sample", &[Need::Pmu], perf_sample::run),
    ("context_switch", &[Need::Pmu], context_switch::run),
    ("library_read", &[Need::Pmu], library_read::run),
    ("convert", testlib::profile::TOOLS, convert::run),
    ("recording", testlib::trace::NEEDS, recording::run),
    ("report", testlib::trace::NEEDS, report::run),
    ("guest_read", &[Need::SpareIvshmem], guest_read::run),
    ("vm_entry", &[Need::Kvm], vm_entry::run),
];

/// Measure what the clocks of $PMUCLOCK_KO cost, beside the kernel's own
#[derive(Parser)]
#[command(name = "pmuclock-bench", version)]
struct Args {
    /// The benchmarks to run [default: all]
    #[arg(value_parser = Vec::from_iter(BENCHMARKS.iter().map(|benchmark| benchmark.0)))]
    names: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let names = Args::parse().names;
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the benchmarks load a module: run them as root"
    );
    let mut sandbox = Sandbox::new()?;
    let system = nix::sys::utsname::uname()?;
    println!(
        "Measuring {} on {}, Linux {}, CPUs online: {}",
        measure::unit(),
        std::env::consts::ARCH,
        system.release().to_string_lossy(),
        cpu::online().len()
    );
    cpu::pin(cpu::last())?;
    let mut code = ExitCode::SUCCESS;
    for &(name, needs, run) in BENCHMARKS {
        if !names.is_empty() && !names.iter().any(|wanted| wanted == name) {
            continue;
        }
        let benchmark = Test::new(run, needs).timeout(300);
        match benchmark.run_in(&mut sandbox, name)? {
            Outcome::Pass => {}
            Outcome::Skip(reason) => println!("\n{name} skipped: {reason}"),
            Outcome::Fail => code = ExitCode::FAILURE,
        }
    }
    Ok(code)
}
