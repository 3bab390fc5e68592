// SPDX-License-Identifier: GPL-2.0

//! Runs a test in a process group of its own, and then puts the machine back.

pub use crate::current::{path, Skip};

use crate::{
    current::DIRECTORY, file, kmsg::Log, module, note, process::Child, throttle, tracefs, undo,
    wait,
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use nix::{
    errno::Errno,
    mount::{mount, MsFlags},
    poll::{poll, PollFd, PollFlags, PollTimeout},
    sched::{unshare, CloneFlags},
    sys::{
        prctl,
        signal::{killpg, SigSet, Signal},
        signalfd::SignalFd,
        wait::{waitpid, WaitPidFlag, WaitStatus},
    },
    unistd::{mkdtemp, setpgid, Pid},
};
use std::{
    env,
    ffi::CString,
    fs, io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

/// The error number behind an error, if there is one.
pub fn errno(error: &anyhow::Error) -> Option<Errno> {
    let from_io = || {
        error
            .downcast_ref::<io::Error>()?
            .raw_os_error()
            .map(Errno::from_raw)
    };
    error.downcast_ref().copied().or_else(from_io)
}

/// Expects that `what` failed with one of `expected`.
pub fn refused<T>(what: &str, result: Result<T>, expected: &[Errno]) -> Result<()> {
    match result {
        Ok(_) => bail!("{what} was accepted; expected {expected:?}"),
        Err(error) if errno(&error).is_some_and(|errno| expected.contains(&errno)) => Ok(()),
        Err(error) => bail!("{what} gave \"{error:#}\"; expected {expected:?}"),
    }
}

/// Lets the kernel log warnings during this test, though not reports of bugs. It is for tests that
/// fail allocations all over the kernel.
pub fn expect_complaints() -> Result<()> {
    Ok(fs::write(path("complaints"), "")?)
}

pub enum Outcome {
    Pass,
    Fail,
    Skip(String),
}

pub struct Sandbox {
    signals: SignalFd,
    log: Log,
    interrupted: bool,
}

impl Sandbox {
    /// Call this once, as root, before starting any thread.
    pub fn new() -> Result<Self> {
        ensure!(
            !module::is_loaded(),
            "pmuclock is loaded already: `rmmod pmuclock` first"
        );
        module::image()?;
        mount_privately()?;
        prctl::set_child_subreaper(true)?;
        let signals = SigSet::from_iter([
            Signal::SIGCHLD,
            Signal::SIGHUP,
            Signal::SIGINT,
            Signal::SIGTERM,
        ]);
        signals.thread_block()?;
        let (signals, log) = (SignalFd::new(&signals)?, Log::from_now()?);
        let directory = mkdtemp(&env::temp_dir().join("pmuclock-selftest-XXXXXX"));
        let directory = directory.context("cannot make a temporary directory: set TMPDIR")?;
        DIRECTORY
            .set(directory)
            .map_err(|_| anyhow!("a second sandbox"))?;
        Ok(Self {
            signals,
            log,
            interrupted: false,
        })
    }

    /// An error means that no further test should run.
    pub fn run(
        &mut self,
        name: &str,
        timeout: Duration,
        test: fn() -> Result<()>,
    ) -> Result<Outcome> {
        ensure!(!self.interrupted, "interrupted");
        ensure!(!module::is_loaded(), "the module is stuck");
        // The kernel lowers the rate by itself when sampling is slow. It can be put back only while
        // the share is not zero, and so before that is.
        undo::keep(throttle::SHARE)?;
        undo::keep(throttle::LIMIT)?;
        let child = Child::fork(|| enter(name, test))?.into_pid();
        // The child does the same; whichever comes first closes the race.
        let _ = setpgid(child, child);

        let mut errors = Vec::from_iter(self.wait(child, timeout).err());
        errors.extend(reap(child).err());
        errors.extend(tracefs::remove_instances().err());
        errors.extend(undo::replay());
        errors.extend(unload().err());
        let mut log = self.log.take()?;
        if file::exists(path("complaints")) && !log.iter().any(|message| message.is_bug()) {
            log.clear();
        }
        if log.iter().any(|message| message.is_trouble()) {
            errors.push(anyhow!("the kernel warned"));
        }
        let skip = file::read(path("skip"));
        fs::remove_dir_all(path(""))?;
        fs::create_dir(path(""))?;

        if errors.is_empty() {
            return Ok(skip.map_or(Outcome::Pass, Outcome::Skip));
        }
        errors.iter().for_each(|error| note!("{error:#}"));
        let from = log
            .iter()
            .position(|message| message.is_trouble())
            .unwrap_or(0);
        log[from..]
            .iter()
            .take(120)
            .for_each(|message| note!("kernel: {}", message.text));
        Ok(Outcome::Fail)
    }

    fn wait(&mut self, child: Pid, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::StillAlive => {}
                WaitStatus::Exited(_, 0) => return Ok(()),
                WaitStatus::Signaled(_, signal, _) => bail!("killed by {signal}"),
                _ => bail!("failed"),
            }
            let left = PollTimeout::try_from(timeout.saturating_sub(start.elapsed()))?;
            match poll(
                &mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)],
                left,
            ) {
                Ok(0) => bail!("timed out after {timeout:?}"),
                Err(Errno::EINTR) => continue,
                result => result?,
            };
            let signal = self.signals.read_signal()?;
            self.interrupted = signal.is_some_and(|s| s.ssi_signo != Signal::SIGCHLD as u32);
            ensure!(!self.interrupted, "interrupted");
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(path(""));
    }
}

/// The child's side.
fn enter(name: &str, test: fn() -> Result<()>) -> Result<()> {
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    SigSet::empty().thread_set_mask()?;
    // So that the kernel's reports, kmemleak's among them, name the test.
    prctl::set_name(&CString::new(name)?)?;
    env::set_current_dir(path(""))?;
    env::set_var("HOME", path(""));
    test().or_else(|error| Ok(fs::write(path("skip"), error.downcast::<Skip>()?.0)?))
}

fn reap(group: Pid) -> Result<Duration> {
    let _ = killpg(group, Signal::SIGKILL);
    wait::until("the test's processes to die", || loop {
        match waitpid(Pid::from_raw(-group.as_raw()), Some(WaitPidFlag::WNOHANG)) {
            Err(_) => return Ok(true),
            Ok(WaitStatus::StillAlive) => return Ok(false),
            Ok(_) => {}
        }
    })
}

/// Nothing uses a clock by now, so the module must go at once.
fn unload() -> Result<()> {
    if !module::is_loaded() {
        return Ok(());
    }
    module::unload().with_context(|| file::read(crate::status::FILE).unwrap_or_default())
}

/// Mounts what the machine has not, in a namespace that ends with this process.
fn mount_privately() -> Result<()> {
    const NONE: Option<&str> = None;
    let wanted = [("tracefs", tracefs::ROOT), ("debugfs", "/sys/kernel/debug")];
    let mut missing = wanted.to_vec();
    missing.retain(|(_, dir)| file::exists(dir) && file::names(dir).is_empty());
    if !missing.is_empty() {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    }
    for (kind, dir) in missing {
        // Tests that need it say so if this fails.
        let _ = mount(Some(kind), dir, Some(kind), MsFlags::empty(), NONE);
    }
    Ok(())
}
