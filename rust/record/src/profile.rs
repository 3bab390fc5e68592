// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record --perf`: stock perf's file, with the sync records appended.

use super::{
    child::{self, Running},
    disk::{self, Reserve},
    files::Files,
    instance::Instance,
    stream::Stream,
    sync, Args,
};
use crate::{perf, say};
use anyhow::{bail, ensure, Context, Result};
use nix::time::ClockId;
use pmuclock_formats::perf::{
    appendix::{self, Reference, Writer},
    records::kind,
    Profile,
};
use pmuclock_formats::tracedat::write::move_tail;
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
    process::{Command, ExitCode},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// The options of `perf record` that cannot be used here: the letter if there is one, the long
/// name, and the reason.
const REFUSED: &[(&str, &str, &str)] = &[
    ("k", "clockid", "give the clock to pmuclock's --clock"),
    ("o", "output", "give the file to pmuclock's -o"),
    (
        "z",
        "compression-level",
        "a compressed file cannot be converted",
    ),
    ("", "threads", "it writes a directory"),
    ("", "kcore", "it writes a directory"),
    ("", "switch-output", "it writes several files"),
    ("", "switch-output-event", "it writes several files"),
    ("", "timestamp-filename", "it writes another file"),
    ("", "off-cpu", "its samples are not stamped by the clock"),
];

pub fn record(args: &Args, options: &OsStr) -> Result<ExitCode> {
    let options = split(options)?;
    let path = args.output.as_deref().unwrap_or(Path::new("perf.data"));
    perf::locate::real_perf().context(perf::MISSING)?;
    let files = Files::create(args, path, false)?;
    let (output, journal) = (files.output, files.journal);
    let mut appendix = Writer::new(Overflowing {
        file: files.spool.as_file().try_clone()?,
        rest: Vec::new(),
        failure: None,
    });

    let instance = Instance::create(&journal, "sync")?;
    journal.borrow(&instance.path.join("options/overwrite"), "1")?;
    for option in ["stacktrace", "userstacktrace"] {
        journal.borrow(&instance.path.join("options").join(option), "0")?;
    }
    let _counting = sync::hold(args.clock)?;
    sync::enable(args, &instance)?;
    let mut stream = Stream::open(&instance)?;
    let (origin, reference, began) = (sync::origin()?, reference()?, Instant::now());
    let mut perf = command(args, options, output.partial(), &args.command)?;
    let (status, kept) = thread::scope(|scope| {
        let (stop, stopped) = mpsc::channel();
        let copier = scope.spawn(|| stream.copy(&mut appendix, stopped));
        let status = Running::spawn(&mut perf).and_then(Running::wait);
        let ended = sync::request().and_then(|()| instance.write("tracing_on", "0"));
        drop(stop);
        let copied = copier.join().unwrap_or_else(|_| bail!("a thread panicked"));
        (status, ended.and(copied))
    });
    let (status, seconds) = (status?, began.elapsed().as_secs_f64());
    let mut chunks = appendix.finish()?;
    let mut why = chunks.failure.take();
    if Profile::open(output.partial()).is_err() {
        let mended = output.open().and_then(Profile::mend);
        ensure!(
            mended.and_then(|it| has_samples(&it)).unwrap_or(false),
            "perf wrote no usable profile, and ended with {status}"
        );
        why = why.or(Some(match Reserve::new(output.partial(), 0) {
            Ok(_) => format!("perf ended with {status}"),
            Err(_) => disk::FULL.into(),
        }));
    }
    let why = why.map(|why| format!("after {seconds:.1} s, because {why}"));
    drop(files.reserve);
    let head = appendix::head(&origin, reference, why.as_deref());
    let kept = kept.and_then(|()| append(&head, &chunks, &output.open()?));
    output.commit()?;
    let path = path.display();
    kept.with_context(|| format!("{path} has its samples, but no sync records"))?;
    match stream.lost {
        0 => say!("wrote {path}"),
        lost => say!(
            "warning: {path} lacks {lost} sync records, and may not convert: \
             use a larger --sync-buffer-kb"
        ),
    }
    if let Some(why) = &why {
        say!("the recording ended early, {why}");
    }
    Ok(super::exit_code(Some(status), why.is_some()))
}

/// A file of sync records. Once its disk is full it stops perf, and keeps the rest in memory.
struct Overflowing {
    file: File,
    rest: Vec<u8>,
    failure: Option<String>,
}

impl Write for Overflowing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.failure.is_none() {
            match self.file.write(bytes) {
                Ok(count) => return Ok(count),
                Err(error) => self.failure = Some(disk::explain(&error)),
            }
            child::interrupt();
        }
        self.rest.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn has_samples(profile: &Profile) -> Result<bool> {
    let mut records = profile.records()?;
    while let Some(record) = records.read()? {
        if record.kind == kind::SAMPLE {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Splits words as a shell would, but expands nothing.
pub fn split(options: &OsStr) -> Result<Vec<OsString>> {
    let words = shlex::bytes::split(options.as_bytes()).context("--perf has an unclosed quote")?;
    let words = Vec::from_iter(words.into_iter().map(OsString::from_vec));
    let mut rest = words
        .iter()
        .map(|word| word.as_bytes())
        .enumerate()
        .peekable();
    for (option, _) in perf::options::parse(&mut rest) {
        for (letter, long, why) in REFUSED {
            ensure!(
                !option.is(letter, long),
                "--perf cannot take --{long}: {why}"
            );
        }
    }
    if let Some((index, _)) = rest.next() {
        bail!("--perf takes only options: put {:?} after --", words[index]);
    }
    Ok(words)
}

/// The user's options follow `--switch-events`, which they may turn off, and precede the two that
/// the conversion cannot do without.
pub fn command(
    args: &Args,
    options: Vec<OsString>,
    output: &Path,
    workload: &[OsString],
) -> Result<Command> {
    let mut perf = Command::new(env::current_exe()?);
    perf.args(["perf", "record", "--switch-events", "-k", args.clock.name()]);
    perf.arg("-o").arg(output).args(options);
    perf.args(["--sample-cpu", "--timestamp"]);
    if !workload.is_empty() {
        perf.arg("--").args(workload);
    }
    Ok(perf)
}

/// Reads three of the kernel's clocks at nearly the same moment. Any one attempt may be preempted,
/// so it takes the quickest of several.
pub fn reference() -> Result<Reference> {
    let now = |clock: ClockId| clock.now().map(|now| Duration::from(now).as_nanos() as u64);
    let mut best = (u64::MAX, Reference::default());
    for _ in 0..5 {
        let reference = Reference {
            mono: now(ClockId::CLOCK_MONOTONIC)?,
            realtime: now(ClockId::CLOCK_REALTIME)?,
            mono_raw: now(ClockId::CLOCK_MONOTONIC_RAW)?,
        };
        let took = now(ClockId::CLOCK_MONOTONIC)? - reference.mono;
        best = std::cmp::min_by_key(best, (took, reference), |pair| pair.0);
    }
    Ok(best.1)
}

/// Adds `head` and the sync records to the end of `file`, or else leaves the file as it was.
fn append(head: &[u8], chunks: &Overflowing, file: &File) -> Result<()> {
    let (end, size) = (file.metadata()?.len(), chunks.file.metadata()?.len());
    let start = end + head.len() as u64;
    let write = |bytes: &[u8], at| disk::write_patiently(file, bytes, at);
    let written = move_tail(&chunks.file, 0, size, &write, start)
        .and_then(|()| write(&chunks.rest, start + size))
        .and_then(|()| write(head, end));
    Ok(written.inspect_err(|_| drop(file.set_len(end)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_split_but_not_expanded() {
        let words = split(r#"-e a:b --filter 'x == "$y"' -F99 --switch-events"#.as_ref()).unwrap();
        let expected = r#"-e|a:b|--filter|x == "$y"|-F99|--switch-events"#;
        assert_eq!(words, Vec::from_iter(expected.split('|')));
    }

    #[test]
    fn options_that_would_spoil_the_file_are_refused() {
        for options in "-z|-gz5|-ako|--outp x|--threads=cpu|-g app|-g --|'".split('|') {
            assert!(split(options.as_ref()).is_err(), "{options}");
        }
        for options in "-e -z|-Fz|--timestamp|--no-output|--off-cpu-thresh 1".split('|') {
            assert!(split(options.as_ref()).is_ok(), "{options}");
        }
    }
}
