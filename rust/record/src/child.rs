// SPDX-License-Identifier: GPL-2.0

//! Runs a command, and outlives Ctrl-C so that the recording can be finished.

use anyhow::{ensure, Context, Result};
use nix::sys::{prctl, signal::Signal};
use std::{
    io, mem,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst},
};

/// The pid of the running command, or 0.
static COMMAND: AtomicI32 = AtomicI32::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A running command. It is sent SIGINT when this process gets SIGINT, SIGTERM or SIGHUP, and when
/// the thread that started it dies.
pub struct Running(Child);

impl Running {
    /// Starts nothing once a signal has come. Call [`catch_signals`] first.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        check_not_interrupted()?;
        let stop_with_parent = || {
            let _ = prctl::set_pdeathsig(Signal::SIGINT);
            // A signal may have come since the fork. This copy of the process has then handled it,
            // and the command would never see it.
            match interrupted() {
                true => Err(io::ErrorKind::Interrupted.into()),
                false => Ok(()),
            }
        };
        // SAFETY: The closure makes one system call, which is safe between fork and exec.
        let child = unsafe { command.pre_exec(stop_with_parent) }.spawn();
        let child = child.or_else(|error| {
            check_not_interrupted()?;
            let program = command.get_program().to_string_lossy();
            Err(error).context(format!("cannot run {program}"))
        })?;
        COMMAND.store(child.id() as i32, SeqCst);
        if interrupted() {
            interrupt();
        }
        Ok(Self(child))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn wait(mut self) -> Result<ExitStatus> {
        let status = self.0.wait();
        COMMAND.store(0, SeqCst);
        status.context("cannot wait for the command")
    }
}

/// From now on SIGINT, SIGTERM and SIGHUP do not end this process, but make it [`interrupted`].
pub fn catch_signals() -> Result<()> {
    let mut signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter();
    signals.try_for_each(catch).context("cannot catch signals")
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

pub fn check_not_interrupted() -> Result<()> {
    ensure!(!interrupted(), "interrupted before the recording began");
    Ok(())
}

fn catch(signal: libc::c_int) -> io::Result<()> {
    // SAFETY: All zeroes is a valid `sigaction`, both calls get pointers to one, and the handler
    // does only what is safe in a handler.
    let result = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        // A SIGHUP that is ignored, as under nohup, stays ignored.
        if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
            return Ok(());
        }
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, ptr::null_mut())
    };
    nix::errno::Errno::result(result)?;
    Ok(())
}

extern "C" fn on_signal(signal: libc::c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
    INTERRUPTED.store(true, SeqCst);
    // The terminal sends Ctrl-C to the command too.
    if (signal, info.si_code) != (libc::SIGINT, libc::SI_KERNEL) {
        interrupt();
    }
}

pub fn interrupt() {
    let command = COMMAND.load(SeqCst);
    if command > 0 {
        // SAFETY: It takes no pointer.
        unsafe { libc::kill(command, libc::SIGINT) };
    }
}
