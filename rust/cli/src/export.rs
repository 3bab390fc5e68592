// SPDX-License-Identifier: GPL-2.0

//! `pmuclock export`: one timeline from the recordings of a host and its guests.

use crate::{perf_script, progress::Progress};
use anyhow::{ensure, Context, Result};
use pmuclock_analysis::calls::Method;
use pmuclock_analysis::export::{export, text::Text, Axis, Contents, Recording, Sink, Symbols};
use pmuclock_formats::perfetto::Perfetto;
use pmuclock_formats::tracedat::samples;
use pmuclock_record::{output::Output, say};
use std::{
    io::{self, BufRead, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

#[derive(clap::Args)]
pub struct Args {
    /// trace.dat and perf.data files
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The Perfetto trace to write, which must not exist; - is stdout
    #[arg(short, long, value_name = "OUT", required_unless_present = "text")]
    output: Option<PathBuf>,
    /// Print the timeline as text instead, or write that to OUT
    #[arg(long)]
    text: bool,
    /// Take files from stock tools that are on mono_raw or kvm_host to be on one host's timeline
    #[arg(long)]
    trust_clocks: bool,
    /// Leave the tracer's cost in the calls' figures, and show the recording's own calls
    #[arg(long)]
    gross: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // The profile inside a trace counts as a recording of its own, from a temporary file.
    let (mut recordings, mut names, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for path in &args.files {
        recordings.push(Recording::open(path)?);
        names.push(path.display().to_string());
        let samples = format!("the samples of {}", path.display());
        if let Some(copy) = samples::extract(path).context(format!("cannot read {samples}"))? {
            recordings
                .push(Recording::open(copy.path()).context(format!("cannot read {samples}"))?);
            names.push(samples);
            copies.push(copy);
        }
    }
    let axis = Axis::of(&recordings, args.trust_clocks)?;
    let path = args.output.as_deref().filter(|&p| p != Path::new("-"));
    let output = path.map(Output::create_private).transpose()?;
    let output = output.map(Output::interruptible);
    ensure!(
        output.is_some() || args.text || !io::stdout().is_terminal(),
        "a Perfetto trace is not text: send it to a file or a pipe, or use --text"
    );
    let method = Method {
        gross: args.gross,
        ..Method::default()
    };
    for Recording { path, contents } in &mut recordings {
        if let Contents::Profile(_, symbols) = contents {
            if let Err(error) = find_symbols(path, symbols) {
                let path = path.display();
                say!("warning: {path}: samples are named by address: {error:#}");
            }
        }
    }

    let out: Box<dyn Write> = match &output {
        Some(output) => Box::new(output.open()?),
        None => Box::new(io::stdout()),
    };
    let mut out = BufWriter::with_capacity(256 << 10, out);
    let export = |sink: Sink| {
        let mut progress = Progress::new("exporting");
        export(&recordings, &axis, &method, sink, &mut |done| {
            progress.show(done)
        })
    };
    let outcomes;
    if args.text {
        let mut text = Text::new(&axis.machines);
        outcomes = export(&mut |entry| text.add(entry))?;
        let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        match text.finish(&mut out) {
            Err(error) if error.downcast_ref().is_some_and(is_unread) => {}
            result => result.context("cannot write the timeline")?,
        }
    } else {
        let mut perfetto = Perfetto::new(&mut out, &axis.machines)?;
        outcomes = export(&mut |entry| perfetto.add(entry))?;
        out.flush().context("cannot write the trace")?;
    }
    output.map_or(Ok(()), Output::commit)?;

    say!("times are {}", axis.description);
    for (path, outcome) in names.iter().zip(outcomes) {
        say!("{path}: error bound: {} ns", outcome.bound);
        for warning in outcome.warnings {
            say!("warning: {path}: {warning}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks `perf script` for the function of each sample.
fn find_symbols(profile: &Path, symbols: &mut Symbols) -> Result<()> {
    let options = ["--hide-call-graph", "-F", "tid,ip,sym"];
    perf_script::run(profile, &options, |output| {
        for line in output.split(b'\n') {
            symbols.add(&String::from_utf8_lossy(&line?));
        }
        Ok(())
    })
}
