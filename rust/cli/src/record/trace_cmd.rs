// SPDX-License-Identifier: GPL-2.0

//! Runs trace-cmd, out of reach of the terminal's signals and with its chatter put aside.

use anyhow::{anyhow, Context, Error, Result};
use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Seek},
    os::{
        fd::{FromRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    time::Duration,
};

/// What `trace-cmd record` runs: it says that recording has begun, and ends it when its input
/// closes, as even SIGKILL makes it do.
const GATE: [&str; 3] = ["/bin/sh", "-c", "echo >&0; read -r _; exit 0"];

pub struct TraceCmd {
    child: Child,
    log: File,
    gate: Option<UnixStream>,
}

impl TraceCmd {
    pub fn run(mut command: Command) -> Result<()> {
        Self::spawn(command.stdin(Stdio::null()))?.finish()
    }

    pub fn command(subcommand: &str) -> Command {
        let mut command = Command::new("trace-cmd");
        command.arg(subcommand).stdout(Stdio::null());
        command
    }

    /// Runs a `record` command, and returns once it is streaming.
    pub fn stream(mut command: Command) -> Result<Self> {
        let (mut gate, theirs) = UnixStream::pair()?;
        // Its own filter would drop the switches and sync records made in its processes.
        command.arg("--no-filter").args(GATE);
        let mut recorder = Self::spawn(command.stdin(OwnedFd::from(theirs)))?;
        drop(command);
        gate.set_read_timeout(Some(Duration::from_millis(100)))?;
        loop {
            let closed = match gate.read(&mut [0]) {
                Ok(0) => true,
                Ok(_) => break,
                Err(error) => {
                    !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
                }
            };
            if closed || recorder.child.try_wait()?.is_some() {
                drop(gate);
                recorder.child.wait()?;
                return Err(recorder.failure());
            }
        }
        recorder.gate = Some(gate);
        Ok(recorder)
    }

    fn spawn(command: &mut Command) -> Result<Self> {
        // SAFETY: The name is a C string.
        let log = unsafe { libc::memfd_create(c"trace-cmd".as_ptr(), libc::MFD_CLOEXEC) };
        if log < 0 {
            return Err(std::io::Error::last_os_error()).context("cannot make trace-cmd's log");
        }
        // SAFETY: The descriptor is open, and nothing else owns it.
        let log = unsafe { File::from_raw_fd(log) };
        // Its temporary files hold kernel addresses.
        let private = || {
            // SAFETY: It takes no pointer.
            unsafe { libc::umask(0o077) };
            Ok(())
        };
        // SAFETY: The closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(private) };
        command.stderr(log.try_clone()?);
        let child = command.process_group(0).spawn();
        Ok(Self {
            child: child.context("cannot run trace-cmd (install the package trace-cmd)")?,
            log,
            gate: None,
        })
    }

    /// Its processes, as a list for tracefs.
    pub fn pids(&self) -> String {
        let pid = self.child.id();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        format!("{pid} {}\n", children.unwrap_or_default())
    }

    /// Ends any recording, and waits until the file is written.
    pub fn finish(mut self) -> Result<()> {
        self.gate = None;
        match self.child.wait()?.success() {
            true => Ok(()),
            false => Err(self.failure()),
        }
    }

    /// Call it once trace-cmd has ended.
    fn failure(&mut self) -> Error {
        // SAFETY: It takes no pointer. Readers that outlive trace-cmd keep its group's id in use.
        unsafe { libc::killpg(self.child.id() as i32, libc::SIGKILL) };
        let mut log = Vec::new();
        let _ = self
            .log
            .rewind()
            .and_then(|()| self.log.read_to_end(&mut log));
        let log = String::from_utf8_lossy(&log);
        let words = Vec::from_iter(log.split_whitespace());
        match self.child.wait() {
            Ok(status) if words.is_empty() => anyhow!("trace-cmd ended with {status}"),
            _ => anyhow!("trace-cmd failed: {}", words.join(" ")),
        }
    }
}

impl Drop for TraceCmd {
    fn drop(&mut self) {
        self.gate = None;
        let _ = self.child.wait();
    }
}
