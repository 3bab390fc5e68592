// SPDX-License-Identifier: GPL-2.0

//! `pmuclock export`: one timeline from the recordings of a host and its guests.

use crate::progress::Progress;
use anyhow::{ensure, Context, Result};
use pmuclock_analysis::calls::Method;
use pmuclock_analysis::export::{
    export, text::Text, Axis, Contents, Recording, Side, Sink, Stacks,
};
use pmuclock_analysis::guests::{Guest, Joint};
use pmuclock_formats::tracedat::attachments::{extract, Kind};
use pmuclock_formats::{perf::Profile, perfetto::Perfetto, sync::Timebase};
use pmuclock_record::{output::Output, perf::script, say};
use std::{
    io::{self, BufReader, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};
use tempfile::NamedTempFile;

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
    let mut inputs = Inputs::default();
    for path in &args.files {
        inputs.add(path, args.gross)?;
    }
    let Inputs {
        mut recordings,
        names,
        copies: _copies,
    } = inputs;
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
    for (
        Recording {
            path,
            contents,
            side,
        },
        name,
    ) in recordings.iter_mut().zip(&names)
    {
        if let (Contents::Profile(_, stacks), None) = (contents, side.guest) {
            match script::run(path, &Stacks::SCRIPT_OPTIONS, Stacks::read) {
                Ok(found) => *stacks = found,
                Err(error) => warn(name, &format!("samples are named by address: {error:#}")),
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
        match outcome.bound_is_unknown {
            true => say!("{path}: error bound: unknown"),
            false => say!("{path}: error bound: {} ns", outcome.bound),
        }
        for warning in outcome.warnings {
            warn(path, &warning);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What a file holds beside its trace counts as recordings of their own, from temporary files.
#[derive(Default)]
struct Inputs {
    recordings: Vec<Recording>,
    names: Vec<String>,
    copies: Vec<NamedTempFile>,
}

impl Inputs {
    fn push(&mut self, name: String, recording: Recording) {
        self.names.push(name);
        self.recordings.push(recording);
    }

    fn add(&mut self, path: &Path, gross: bool) -> Result<()> {
        let (index, name) = (self.recordings.len(), path.display().to_string());
        self.push(name.clone(), Recording::open(path)?);
        let samples = format!("the samples of {name}");
        let cannot_read = || format!("cannot read {samples}");
        if let Some(copy) = extract(path, Kind::Samples).with_context(cannot_read)? {
            let recording = Recording::open(copy.path()).with_context(cannot_read)?;
            self.push(samples, recording);
            self.copies.push(copy);
        }
        let joint =
            Joint::open(path, gross, drop).with_context(|| format!("cannot read {name}"))?;
        let Some(Joint {
            guests, warnings, ..
        }) = joint
        else {
            return Ok(());
        };
        for warning in warnings {
            warn(&name, &warning);
        }
        for guest in guests {
            let arrows = &mut self.recordings[index].side.arrows;
            arrows.add_starts(&guest.vcpus, &guest.causes.arrows);
            let name = format!("guest{} of {name}", guest.number);
            let samples = samples_of(&guest).unwrap_or_else(|error| {
                warn(&name, &format!("its samples are left out: {error:#}"));
                None
            });
            let side = Side {
                guest: Some(guest.number),
                vcpus: Some(guest.vcpus),
                arrows: guest.causes.arrows,
            };
            let (path, contents) = (name.clone().into(), Contents::Trace(guest.trace.into()));
            self.push(
                name.clone(),
                Recording {
                    path,
                    contents,
                    side,
                },
            );
            if let Some(samples) = samples {
                self.push(format!("the samples of {name}"), samples);
            }
        }
        Ok(())
    }
}

/// A guest's profile names files, so perf must not see it here. The guest has sent its stacks too.
fn samples_of(guest: &Guest) -> Result<Option<Recording>> {
    let Some(copy) = extract(guest.file.path(), Kind::Samples)? else {
        return Ok(None);
    };
    let profile = Profile::open(copy.path())?;
    profile.check_rewritable()?;
    let origin = profile.appendix()?.map(|appendix| appendix.origin);
    let is_its_own = origin.as_ref() == guest.trace.note.as_ref().map(|note| &note.origin);
    ensure!(
        is_its_own && profile.clock()? == Timebase::KVM_HOST,
        "they are of another recording"
    );
    let text = extract(guest.file.path(), Kind::Stacks)?;
    let stacks = text
        .map(|text| Stacks::read(BufReader::new(text)))
        .transpose()?;
    Ok(Some(Recording {
        path: guest.name().into(),
        contents: Contents::Profile(profile.into(), stacks.unwrap_or_default()),
        side: Side {
            guest: Some(guest.number),
            ..Side::default()
        },
    }))
}

/// Some of a warning's words may be a guest's.
fn warn(file: &str, warning: &str) {
    say!(
        "warning: {file}: {}",
        warning.replace(char::is_control, "?")
    );
}
