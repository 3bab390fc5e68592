// SPDX-License-Identifier: GPL-2.0

//! Child processes.

use crate::note;
use anyhow::{ensure, Context, Result};
use nix::{
    libc,
    sys::{
        signal::{kill, Signal},
        wait::{waitpid, WaitStatus},
    },
    unistd::{self, ForkResult, Pid},
};
use std::{
    env,
    fs::File,
    mem::ManuallyDrop,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
};

/// The id of the user `nobody`, and of its group.
pub const NOBODY: u32 = 65534;

/// A forked process, which is killed when this is dropped.
pub struct Child(Pid);

impl Child {
    /// Call this while the process has one thread: the child would inherit the others' locks.
    pub fn fork(work: impl FnOnce() -> Result<()>) -> Result<Self> {
        // SAFETY: glibc keeps its allocator usable in a child, which needs nothing else of other
        // threads to stay sound, and never returns into the parent's frames.
        match unsafe { unistd::fork() }? {
            ForkResult::Parent { child } => Ok(Self(child)),
            ForkResult::Child => exit(work()),
        }
    }

    /// Forks a process that does `work` over and over.
    pub fn repeat(mut work: impl FnMut() -> Result<()>) -> Result<Self> {
        Self::fork(|| loop {
            work()?;
        })
    }

    /// Whether it is blocked and off its CPU.
    pub fn is_asleep(&self) -> bool {
        let call = crate::file::read(format!("/proc/{}/syscall", self.0));
        call.is_ok_and(|call| call != "running")
    }

    /// Gives up the duty to reap the child.
    pub fn into_pid(self) -> Pid {
        ManuallyDrop::new(self).0
    }

    /// Waits for the child, which must succeed.
    pub fn join(self) -> Result<()> {
        let status = waitpid(self.into_pid(), None)?;
        ensure!(
            matches!(status, WaitStatus::Exited(_, 0)),
            "a child failed: {status:?}"
        );
        Ok(())
    }

    /// Kills the child, which must not have ended by itself.
    pub fn kill(self) -> Result<()> {
        kill(self.0, Signal::SIGKILL)?;
        let status = waitpid(self.into_pid(), None)?;
        let killed = matches!(status, WaitStatus::Signaled(_, Signal::SIGKILL, _));
        ensure!(killed, "a child ended early: {status:?}");
        Ok(())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = waitpid(self.0, None);
    }
}

/// Ends a forked process, with the error as a diagnostic.
pub fn exit(result: Result<()>) -> ! {
    if let Err(error) = &result {
        note!("error: {error:#}");
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(result.is_err().into()) }
}

/// The reading and the writing end.
pub fn pipe() -> Result<(File, File)> {
    let (reader, writer) = unistd::pipe()?;
    Ok((reader.into(), writer.into()))
}

/// Runs `work` in a child that has given up root and all its groups.
pub fn as_nobody(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let child = Child::fork(|| {
        unistd::setgroups(&[])?;
        unistd::setgid(NOBODY.into())?;
        unistd::setuid(NOBODY.into())?;
        work()
    });
    child?.join()
}

/// Makes a command of a program and its arguments, with single spaces between them.
pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// Runs a program that may fail, and gives its status, its standard output and its standard error.
pub fn capture(command: &mut Command) -> Result<(ExitStatus, String, String)> {
    let output = command.stdin(Stdio::null()).output()?;
    let [out, errors] = [output.stdout, output.stderr].map(String::from_utf8);
    Ok((output.status, out?, errors?))
}

/// Runs a program, which must succeed, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("running {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{errors}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The same, for a program such as `perf record` that would take a pipe as a request for data.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::null())).map(drop)
}

/// Looks a program up in `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}
