// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record --perf`: stock perf's file, with the sync records appended.

use super::{child, stream::Stream, sync, Args};
use crate::{
    output::{self, Output},
    perf,
};
use anyhow::{anyhow, bail, Context, Result};
use pmuclock_analysis::perf::{
    appendix::{Reference, Writer},
    Profile,
};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufWriter, Seek},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
    process::{Command, ExitCode},
    sync::mpsc,
    thread,
};

/// The options of `perf record` that cannot be used here: the short one, the long one, and why.
const REFUSED: &[(Option<u8>, &str, &str)] = &[
    (
        Some(b'k'),
        "clockid",
        "give the clock to pmuclock's --clock",
    ),
    (Some(b'o'), "output", "give the file to pmuclock's -o"),
    (
        Some(b'z'),
        "compression-level",
        "a compressed file cannot be converted",
    ),
    (None, "threads", "it writes a directory"),
    (None, "kcore", "it writes a directory"),
    (None, "switch-output", "it writes several files"),
    (None, "switch-output-event", "it writes several files"),
    (None, "timestamp-filename", "it writes another file"),
    (None, "off-cpu", "its samples are not stamped by the clock"),
];

pub fn record(args: &Args, options: &OsStr) -> Result<ExitCode> {
    let options = split(options)?;
    let path = args.output.as_deref().unwrap_or(Path::new("perf.data"));
    if path == Path::new("-") {
        bail!("a profile cannot go to a pipe, since the sync records are added at its end: name a file");
    }
    perf::locate::real_perf().context(perf::MISSING)?;
    sync::check_ready(args.clock)?;
    let output = Output::create_private(path)?;
    let spool = output::nameless(output.partial())?;

    let instance = sync::start()?;
    if let Some(kb) = args.sync_buffer_kb {
        instance.write("buffer_size_kb", &kb.to_string())?;
    }
    let mut stream = Stream::open(&instance)?;
    let mut appendix = Writer::new(BufWriter::new(&spool), &sync::origin()?, reference())?;
    let mut perf = command(args, options, output.partial())?;
    let (status, kept) = thread::scope(|scope| {
        let (stop, stopped) = mpsc::channel();
        let copier = scope.spawn(|| stream.copy(&mut appendix, stopped));
        let status = child::run(&mut perf);
        let ended = sync::request().and_then(|()| instance.write("tracing_on", "0"));
        drop(stop);
        let copied = copier
            .join()
            .unwrap_or_else(|_| Err(anyhow!("a thread panicked")));
        (status, ended.and(copied))
    });
    let status = status?;
    if !output.partial().exists() || Profile::open(output.partial()).is_err() {
        bail!("perf wrote no usable profile, and ended with {status}");
    }
    let kept = kept.and_then(|()| append(appendix, &output));
    output.commit()?;
    let path = path.display();
    kept.with_context(|| format!("{path} has its samples, but no sync records"))?;
    match stream.lost {
        0 => eprintln!("pmuclock: wrote {path}"),
        lost => eprintln!(
            "pmuclock: warning: {path} lacks {lost} sync records, and may not convert: \
             use a larger --sync-buffer-kb"
        ),
    }
    Ok(child::exit_code(status))
}

/// Splits words as a shell would, but expands nothing.
fn split(options: &OsStr) -> Result<Vec<OsString>> {
    let words = shlex::bytes::split(options.as_bytes()).context("--perf has an unclosed quote")?;
    let words = Vec::from_iter(words.into_iter().map(OsString::from_vec));
    for found in perf::options::list(&words) {
        let option =
            found.map_err(|word| anyhow!("--perf takes only options: put {word:?} after --"))?;
        if let Some((_, long, why)) = REFUSED
            .iter()
            .find(|(short, long, _)| option.is(*short, long))
        {
            bail!("--perf cannot take --{long}: {why}");
        }
    }
    Ok(words)
}

/// The user's options come after those that they may turn off.
fn command(args: &Args, options: Vec<OsString>, output: &Path) -> Result<Command> {
    let mut perf = Command::new(env::current_exe()?);
    perf.args([
        "perf",
        "record",
        "--switch-events",
        "-k",
        args.clock.name(),
        "-o",
    ]);
    perf.arg(output)
        .args(options)
        .args(["--sample-cpu", "--timestamp"]);
    if !args.command.is_empty() {
        perf.arg("--").args(&args.command);
    }
    Ok(perf)
}

/// The closest of a few tries, since any one may be preempted.
fn reference() -> Reference {
    let now = |clock| {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is a `timespec` that outlives the call.
        unsafe { libc::clock_gettime(clock, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    };
    let attempt = |_| {
        let reference = Reference {
            mono: now(libc::CLOCK_MONOTONIC),
            realtime: now(libc::CLOCK_REALTIME),
            mono_raw: now(libc::CLOCK_MONOTONIC_RAW),
        };
        (now(libc::CLOCK_MONOTONIC) - reference.mono, reference)
    };
    (0..5)
        .map(attempt)
        .min_by_key(|pair| pair.0)
        .unwrap_or_default()
        .1
}

fn append(appendix: Writer<BufWriter<&File>>, output: &Output) -> Result<()> {
    let mut spool = appendix
        .finish()?
        .into_inner()
        .map_err(|error| error.into_error())?;
    let mut file = output.open()?;
    spool.rewind()?;
    file.seek(io::SeekFrom::End(0))?;
    io::copy(&mut spool, &mut file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_split_but_not_expanded() {
        let words = split(r#"-e a:b --filter 'x == "$y"' -F99 --switch-events"#.as_ref()).unwrap();
        assert_eq!(
            words,
            [
                "-e",
                "a:b",
                "--filter",
                r#"x == "$y""#,
                "-F99",
                "--switch-events"
            ]
        );
    }

    #[test]
    fn options_that_would_spoil_the_file_are_refused() {
        for options in [
            "-z",
            "-gz5",
            "-ako",
            "--outp x",
            "--threads=cpu",
            "-g app",
            "-g --",
            "'",
        ] {
            assert!(split(options.as_ref()).is_err(), "{options}");
        }
        for options in [
            "-e -z",
            "-Fz",
            "--timestamp",
            "--no-output",
            "--off-cpu-thresh 1",
        ] {
            assert!(split(options.as_ref()).is_ok(), "{options}");
        }
    }
}
