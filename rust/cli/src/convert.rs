// SPDX-License-Identifier: GPL-2.0

//! `pmuclock convert`: puts a profile, and its jitdumps, on the wall clock.

use crate::progress::Progress;
use anyhow::{ensure, Context, Result};
use pmuclock_analysis::convert::{Options, Plan};
use pmuclock_formats::tracedat::attachments::{self, Kind};
use pmuclock_formats::{perf::Profile, sync::Timebase};
use pmuclock_record::{output::Output, say};
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    process::ExitCode,
};

#[derive(clap::Args)]
pub struct Args {
    /// A profile from `pmuclock record --perf`, or a trace that holds one
    file: PathBuf,
    /// The perf.data to write, which must not exist
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The clock to put it on
    #[arg(long, default_value = "mono", value_parser = ["mono", "mono_raw"])]
    clock: String,
    /// Leave the profile's jitdumps as they are
    #[arg(long)]
    no_jit: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(
        args.output != Path::new("-"),
        "perf reads this format only from a file: name one"
    );
    let to = Timebase::named(&args.clock).context("no such clock")?;
    let cannot_convert = || format!("cannot convert {}", args.file.display());
    let copy = attachments::extract(&args.file, Kind::Samples).with_context(cannot_convert)?;
    let path = copy.as_ref().map_or(&*args.file, |copy| copy.path());
    let profile = Profile::open(path).with_context(cannot_convert)?;
    let output = Output::create_private(&args.output)?.interruptible();
    let mut directory = path::absolute(&args.output)?;
    directory.as_mut_os_string().push(".jit");
    let jit_directory = (!args.no_jit).then(|| directory.clone());

    let mut progress = Progress::new("converting");
    let options = Options { to, jit_directory };
    let plan = Plan::new(&profile, &options, &mut |done| progress.show(done / 2.0));
    let plan = plan.with_context(cannot_convert)?;
    let mut out = BufWriter::with_capacity(256 << 10, output.open()?);
    plan.write(&mut out, &mut |done| progress.show(0.5 + done / 2.0))
        .and_then(|()| Ok(out.flush()?))
        .with_context(|| format!("cannot write {}", args.output.display()))?;
    write_jitdumps(&plan, &directory)?;
    output.commit()?;
    drop(progress);

    for warning in &plan.warnings {
        say!("warning: {warning}");
    }
    let (mut out, from, count) = (io::stdout(), plan.from, plan.bounds.count);
    writeln!(out, "converted {count} stamps from {from} to {to}")?;
    for (path, dump) in &plan.jitdumps {
        let (from, path) = (dump.from, path.display());
        writeln!(out, "converted a jitdump from {from} to {to}: {path}")?;
    }
    let (bound, usual) = (plan.bounds.greatest, plan.bounds.usual());
    writeln!(
        out,
        "error bound: {bound} ns (for 99% of the stamps, {usual} ns)"
    )?;
    Ok(ExitCode::SUCCESS)
}

fn write_jitdumps(plan: &Plan, directory: &Path) -> Result<()> {
    if plan.jitdumps.is_empty() {
        return Ok(());
    }
    let created = fs::DirBuilder::new().mode(0o700).create(directory);
    let name = directory.display();
    created.with_context(|| {
        format!("cannot create {name} for the jitdumps: remove it, or name another output")
    })?;
    for (path, dump) in &plan.jitdumps {
        let write = || {
            let mut out = BufWriter::new(File::create_new(path)?);
            dump.write(&mut out)?;
            anyhow::Ok(out.flush()?)
        };
        write()
            .inspect_err(|_| drop(fs::remove_dir_all(directory)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
