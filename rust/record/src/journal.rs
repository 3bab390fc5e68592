// SPDX-License-Identifier: GPL-2.0

//! What a recording has changed, written down first so that it is put back however that ends.
//!
//! The recorder undoes its own journal. If it is killed, a helper process does. If both are, the
//! journal is left unlocked, and the next [`sweep`] finds it.

use crate::{say, sysroot};
use anyhow::{bail, Context, Result};
use nix::fcntl::{Flock, FlockArg};
use pmuclock_formats::tracedat::write::Spool;
use serde::{Deserialize, Serialize};
use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::{fs::DirBuilderExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{self, Child, Command, ExitCode, Stdio},
    thread,
    time::Duration,
};

const DIRECTORY: &str = "/run/pmuclock";
/// The extension of a journal's name, which includes the version of its format.
const EXTENSION: &str = "journal-1";
/// How often a step is tried. tracefs refuses some changes to an instance while any process has one
/// of its files open.
const TRIES: u32 = 50;
const PAUSE: Duration = Duration::from_millis(100);

/// Evidence that nobody else has changed a setting since: the file still holds one of these words.
pub type Sign = (PathBuf, Vec<String>);

#[derive(Deserialize, PartialEq, Serialize)]
enum Step {
    /// Something that only one recording may have at a time.
    Claim(String),
    Restore {
        path: PathBuf,
        old: String,
        signs: Vec<Sign>,
    },
    RemoveInstance(PathBuf),
    /// A file, and the command that takes one of our definitions out of it.
    Append(PathBuf, String),
    /// Files that the recorder removes itself, unless it is killed.
    Scratch {
        reserve: PathBuf,
        spool: PathBuf,
    },
}

pub struct Journal {
    path: PathBuf,
    file: Flock<File>,
    helper: Child,
}

impl Journal {
    /// Starts a journal and its helper process. `salvage` is a spool and an output: the helper turns
    /// the first into a trace.dat in the second, at [`Self::close`] or if this process is killed.
    pub fn open(salvage: Option<[&File; 2]>) -> Result<Self> {
        sweep();
        let directory = sysroot::path(DIRECTORY);
        let new = directory.join(process::id().to_string());
        let path = new.with_extension(EXTENSION);
        // It gets its real name only once it is locked, so a sweep never takes it for a stale one.
        let create = || {
            let mut builder = fs::DirBuilder::new();
            builder.recursive(true).mode(0o700).create(&directory)?;
            let file = lock(File::create(&new)?)?;
            fs::rename(&new, &path).map(|()| file)
        };
        let file =
            create().with_context(|| format!("cannot write in {DIRECTORY} (run as root)"))?;
        let kept = Vec::from_iter(salvage.into_iter().flatten().map(File::as_raw_fd));
        let mut helper = Command::new(env::current_exe()?);
        helper.arg("tidy").arg(&path);
        helper.args(kept.iter().map(RawFd::to_string));
        let prepare = move || {
            // SAFETY: None of these calls takes a pointer.
            unsafe {
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                    libc::signal(signal, libc::SIG_IGN);
                }
                for &descriptor in &kept {
                    libc::fcntl(descriptor, libc::F_SETFD, 0);
                }
            }
            Ok(())
        };
        // SAFETY: The closure only makes system calls, which are safe between fork and exec.
        unsafe { helper.pre_exec(prepare) };
        // The lock lasts for as long as either process has the journal open.
        helper.stdout(file.try_clone()?);
        let helper = helper.stdin(Stdio::piped()).process_group(0).spawn();
        let helper = helper.context("cannot start the process that tidies up")?;
        Ok(Self { path, file, helper })
    }

    fn add(&self, step: &Step) -> Result<()> {
        let line = serde_json::to_string(step)? + "\n";
        let written = (&*self.file).write_all(line.as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Fails if another recording has `what`.
    pub fn claim(&self, what: &str) -> Result<()> {
        let claim = Step::Claim(what.into());
        self.add(&claim)?;
        if journals().any(|path| path != self.path && steps(&path).contains(&claim)) {
            bail!("another pmuclock record {what}: wait for it to end");
        }
        Ok(())
    }

    /// Has these two files removed if the recorder is killed. JSON cannot hold a path that is not
    /// UTF-8, so files with such a path are left behind then.
    pub fn knows_of(&self, reserve: &Path, spool: &Path) -> Result<()> {
        if spool.to_str().is_none() {
            return Ok(());
        }
        self.add(&Step::Scratch {
            reserve: reserve.into(),
            spool: spool.into(),
        })
    }

    pub fn will_remove(&self, instance: &Path) -> Result<()> {
        self.add(&Step::RemoveInstance(instance.into()))
    }

    /// Has `command` added to `path` when the recording ends. Replacing the content of a file such as
    /// `uprobe_events` would remove other users' definitions too.
    pub fn will_append(&self, path: &Path, command: &str) -> Result<()> {
        self.add(&Step::Append(path.into(), command.into()))
    }

    /// Has `old` written to `path` when the recording ends. Settings are put back in reverse order.
    /// A sweep may come much later, so it puts one back only if all its `signs` still hold.
    pub fn will_restore(&self, path: &Path, old: &str, signs: &[Sign]) -> Result<()> {
        self.add(&Step::Restore {
            path: path.into(),
            old: old.into(),
            signs: signs.into(),
        })
    }

    /// Gives a setting a value until the recording ends, if the kernel has that setting.
    pub fn borrow(&self, path: &Path, value: &str) -> Result<()> {
        match fs::read_to_string(path) {
            Ok(old) if old.trim() != value => {
                self.will_restore(path, old.trim(), &[(path.into(), vec![value.into()])])?;
                let written = write(path, value);
                written.with_context(|| format!("cannot write {value} to {}", path.display()))
            }
            _ => Ok(()),
        }
    }

    /// Undoes the changes, and tells whether the helper then made the trace.dat. The helper does
    /// that so that it is finished even if this process is killed meanwhile.
    pub fn close(mut self) -> bool {
        // Waiting closes the helper's input, which is its signal to start.
        self.helper.wait().is_ok_and(|status| status.success())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        undo(&self.path, false);
        let _ = self.helper.kill();
        let _ = self.helper.wait();
    }
}

#[derive(clap::Args)]
pub struct TidyArgs {
    journal: PathBuf,
    /// The descriptors of a spool and an output
    salvage: Vec<RawFd>,
}

/// The helper. Its input closes when the recorder is done, or dies.
pub fn tidy(args: &TidyArgs) -> Result<ExitCode> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let scratch = scratch_of(&args.journal);
    undo(&args.journal, false);
    let _ = fs::remove_file(&scratch[0]);
    if let [spool, output] = args.salvage[..] {
        // SAFETY: The recorder left both open for this process, which has no other use for them.
        let [spool, output] = [spool, output].map(|fd| unsafe { File::from_raw_fd(fd) });
        finish(Spool::new(spool)?, &output)?;
    }
    let _ = fs::remove_file(&scratch[1]);
    Ok(ExitCode::SUCCESS)
}

/// The reserve and the spool, or empty paths.
fn scratch_of(journal: &Path) -> [PathBuf; 2] {
    let found = steps(journal).into_iter().find_map(|step| match step {
        Step::Scratch { reserve, spool } => Some([reserve, spool]),
        _ => None,
    });
    found.unwrap_or_default()
}

pub fn finish(spool: Spool, output: &File) -> Result<()> {
    let write = |bytes: &[u8], at| super::disk::write_patiently(output, bytes, at);
    let finished = spool.finish(&write, super::instance::memory_page());
    finished.context("cannot write the recording")
}

/// Clears what recordings have left that were killed together with their helpers.
pub fn sweep() {
    for path in journals() {
        let Ok(_locked) = File::open(&path).and_then(lock) else {
            continue;
        };
        for file in scratch_of(&path) {
            let _ = fs::remove_file(file);
        }
        if path.exists() && undo(&path, true) {
            say!("cleared the tracing that a killed pmuclock record had left");
        }
    }
}

fn journals() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(sysroot::path(DIRECTORY)).into_iter().flatten();
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|found| found == EXTENSION))
}

/// Reads a journal. A last line that is cut short is ignored, since its change was never made.
fn steps(journal: &Path) -> Vec<Step> {
    let text = fs::read_to_string(journal).unwrap_or_default();
    let steps = text.lines().map(serde_json::from_str);
    steps.map_while(Result::ok).collect()
}

fn lock(file: File) -> io::Result<Flock<File>> {
    Flock::lock(file, FlockArg::LockExclusiveNonblock).map_err(|(_, errno)| errno.into())
}

/// Does as `echo VALUE > PATH`.
pub fn write(path: &Path, value: &str) -> io::Result<()> {
    let mut file = File::options().write(true).truncate(true).open(path)?;
    file.write_all(format!("{value}\n").as_bytes())
}

fn append(path: &Path, value: &str) -> io::Result<()> {
    let mut file = File::options().append(true).open(path)?;
    file.write_all(format!("{value}\n").as_bytes())
}

/// Undoes a journal's steps, and tells whether it got through all of them. Once a file stays busy,
/// no more settings are put back, so that a half-restored buffer is not switched on again. The
/// journal is then left for a later sweep.
fn undo(journal: &Path, is_stale: bool) -> bool {
    let holds = |(path, words): &Sign| {
        let text = fs::read_to_string(path).unwrap_or_default();
        text.split_whitespace()
            .any(|word| words.iter().any(|ours| ours == word))
    };
    let mut steps = steps(journal);
    steps.retain(|step| match step {
        Step::Restore { signs, .. } if is_stale => signs.iter().all(holds),
        _ => true,
    });
    let mut all_done = true;
    for step in steps.iter().rev() {
        let (path, result) = match step {
            Step::Restore { path, old, .. } if all_done => (path, persist(|| write(path, old))),
            Step::RemoveInstance(path) => (path, persist(|| remove_instance(path))),
            Step::Append(path, command) => (path, persist(|| append(path, command))),
            _ => continue,
        };
        match result {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                let path = path.display();
                say!("warning: {path} is still in use: stop its user, and run pmuclock status");
                all_done = false;
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                say!("warning: cannot put {} back: {error}", path.display());
            }
            _ => {}
        }
    }
    all_done && fs::remove_file(journal).is_ok()
}

fn persist(action: impl Fn() -> io::Result<()>) -> io::Result<()> {
    for _ in 1..TRIES {
        match action() {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => thread::sleep(PAUSE),
            result => return result,
        }
    }
    action()
}

/// If the instance cannot be removed, this clears its triggers and tries again, because a hist
/// trigger with a variable keeps it busy.
fn remove_instance(path: &Path) -> io::Result<()> {
    write(&path.join("tracing_on"), "0")?;
    fs::remove_dir(path).or_else(|_| {
        for event in super::instance::events_in(path) {
            let trigger = event.join("trigger");
            if fs::read(&trigger).is_ok_and(|text| !text.starts_with(b"#")) {
                File::create(trigger)?;
            }
        }
        fs::remove_dir(path)
    })
}
