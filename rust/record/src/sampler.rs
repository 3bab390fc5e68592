// SPDX-License-Identifier: GPL-2.0

//! Runs perf beside a trace, and puts its profile into the finished trace.dat.
//!
//! perf starts the user's command, so that it samples that from its first instruction. If the trace
//! follows only that command, perf starts `pmuclock admit`, which adds itself to the trace's pid
//! filters and then becomes the command. perf itself is then not traced.

use crate::{instance::Instance, output, perf, profile, say, subject, sysroot, Args};
use anyhow::{ensure, Context, Result};
use pmuclock_formats::perf::{appendix, Profile};
use pmuclock_formats::tracedat::{attachments, TraceDat};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{BufWriter, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};
use tempfile::TempPath;

const RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

pub struct Sampler {
    options: Vec<OsString>,
    reference: appendix::Reference,
    /// perf's own file, `OUTPUT.perf-PID`.
    path: TempPath,
    /// The kernel's limit on the rate of samples, as it was before the recording.
    rate: String,
}

impl Sampler {
    pub fn new(options: &OsStr, output: &Path) -> Result<Self> {
        let options = profile::split(options)?;
        perf::locate::real_perf().context(perf::MISSING)?;
        Ok(Self {
            options,
            rate: sysroot::read(RATE)?,
            reference: profile::reference()?,
            path: output::beside(output, "perf", 0o600)?.into_temp_path(),
        })
    }

    /// The perf that samples the subject. It runs the user's command, if there is one.
    pub fn command(&self, args: &Args, events: &Instance) -> Result<Command> {
        let (mut options, mut workload) = (self.options.clone(), Vec::new());
        if !args.follows_tasks() {
            options.push("--all-cpus".into());
        } else if args.pid.is_empty() {
            let (own, buffer) = (env::current_exe()?, events.path.clone());
            workload.extend([own.into(), "admit".into(), buffer.into(), "--".into()]);
        } else {
            let pids = Vec::from_iter(args.pid.iter().map(u32::to_string));
            options.push(format!("--pid={}", pids.join(",")).into());
        }
        workload.extend(args.command.iter().cloned());
        profile::command(args, options, &self.path, &workload)
    }

    /// Whether perf has opened its events. It writes its file's header straight afterwards.
    pub fn has_begun(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// Adds the profile to `output`, with a copy of the sync records so that it is whole by itself.
    /// If that fails after perf has written a profile, the profile stays in its own file.
    pub fn embed(self, output: &File) -> Result<()> {
        // Writing the old limit back would not last, since the kernel keeps its average of how
        // long a sample takes, and lowers the limit again at the next one.
        if let Some(now) = sysroot::read(RATE).ok().filter(|now| *now != self.rate) {
            let old = &self.rate;
            say!("samples were slow, so the kernel has lowered {RATE} from {old} to {now}");
        }
        ensure!(
            Profile::open(&self.path).is_ok(),
            "perf wrote no usable profile"
        );
        let embed = || {
            let trace = TraceDat::read(output.try_clone()?)?;
            let note = trace.note.as_ref().context("the trace has no note")?;
            let profile = File::options().read(true).append(true).open(&self.path)?;
            let mut out = BufWriter::new(&profile);
            let why = note.ended_early.as_deref();
            out.write_all(&appendix::head(&note.origin, self.reference, why))?;
            let mut chunks = appendix::Writer::new(out);
            let syncs = trace.buffers.iter().position(|buffer| buffer.is_sync);
            let syncs = syncs.context("the trace has no sync records")?;
            for cpu in trace.buffers[syncs].cpus() {
                let mut records = trace.sync_records(syncs, cpu)?;
                while let Some(record) = records.next()? {
                    chunks.push(cpu, &record)?;
                }
            }
            chunks.finish()?.flush()?;
            anyhow::Ok(attachments::attach(
                output,
                attachments::Kind::Samples,
                &profile,
            )?)
        };
        embed().or_else(|error| {
            let path = self.path.keep()?;
            Err(error).context(format!("they are left in {}", path.display()))
        })
    }
}

#[derive(clap::Args)]
pub struct AdmitArgs {
    /// The directory of a recording's buffer in tracefs
    buffer: PathBuf,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Makes this process the subject of a trace, and runs the command in it. It returns only on failure.
pub fn admit(args: &AdmitArgs) -> Result<ExitCode> {
    let (mut command, mut events) = (Command::new(&args.command[0]), Instance::top());
    events.path.clone_from(&args.buffer);
    subject::admit(command.args(&args.command[1..]), &events)?;
    let error = command.exec();
    Err(error).context(format!("cannot run {}", args.command[0].to_string_lossy()))
}
