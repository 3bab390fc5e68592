// SPDX-License-Identifier: GPL-2.0

//! Runs a command, and outlives Ctrl-C so that the recording can be finished.

use anyhow::{ensure, Context, Result};
use nix::sys::resource::{getrlimit, setrlimit, Resource::RLIMIT_NOFILE};
use nix::sys::{prctl, signal::Signal};
use std::{
    io, mem,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    ptr,
    sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst},
    sync::OnceLock,
};

/// The pids of the running commands, or 0. At most, perf runs beside the user's command.
static COMMANDS: [AtomicI32; 2] = [const { AtomicI32::new(0) }; 2];
static SIGNALS: AtomicU32 = AtomicU32::new(0);
/// The limits on open files that this process was given, if it has raised them.
static FILES: OnceLock<(u64, u64)> = OnceLock::new();

/// The recorder opens two files for each CPU, which may be more than the soft limit allows. Its
/// commands still get that limit.
pub fn allow_more_files() -> Result<()> {
    let limits = getrlimit(RLIMIT_NOFILE)?;
    let (_, hard) = *FILES.get_or_init(|| limits);
    Ok(setrlimit(RLIMIT_NOFILE, hard, hard)?)
}

/// A running command. It is sent SIGINT when this process gets SIGINT, SIGTERM or SIGHUP, and when
/// the thread that started it dies.
pub struct Running(Child);

impl Running {
    /// Starts nothing once a signal has come. Call [`catch_signals`] first.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        check_not_interrupted()?;
        let files = FILES.get().copied();
        let prepare = move || {
            if let Some((soft, hard)) = files {
                setrlimit(RLIMIT_NOFILE, soft, hard)?;
            }
            let _ = prctl::set_pdeathsig(Signal::SIGINT);
            // A signal may have come since the fork. This copy of the process has then handled it,
            // and the command would never see it.
            match interrupted() {
                true => Err(io::ErrorKind::Interrupted.into()),
                false => Ok(()),
            }
        };
        // SAFETY: The closure makes only system calls, which are safe between fork and exec.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let child = child.or_else(|error| {
            check_not_interrupted()?;
            let program = command.get_program().to_string_lossy();
            Err(error).context(format!("cannot run {program}"))
        })?;
        replace(0, child.id());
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
        replace(self.id(), 0);
        status.context("cannot wait for the command")
    }

    /// Sends SIGINT to this command alone.
    pub fn interrupt(&self) {
        // SAFETY: It takes no pointer.
        unsafe { libc::kill(self.id() as i32, libc::SIGINT) };
    }
}

fn replace(old: u32, new: u32) {
    let swap = |slot: &AtomicI32| slot.compare_exchange(old as i32, new as i32, SeqCst, SeqCst);
    COMMANDS.iter().any(|slot| swap(slot).is_ok());
}

/// From now on SIGINT, SIGTERM and SIGHUP do not end this process, but make it [`interrupted`].
pub fn catch_signals() -> Result<()> {
    let mut signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter();
    signals.try_for_each(catch).context("cannot catch signals")
}

pub fn interrupted() -> bool {
    signals() > 0
}

/// How many of those signals have come.
pub fn signals() -> u32 {
    SIGNALS.load(SeqCst)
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
    SIGNALS.fetch_add(1, SeqCst);
    // The terminal sends Ctrl-C to the command too.
    if (signal, info.si_code) != (libc::SIGINT, libc::SI_KERNEL) {
        interrupt();
    }
}

pub fn interrupt() {
    let commands = COMMANDS.iter().map(|slot| slot.load(SeqCst));
    for command in commands.filter(|&pid| pid > 0) {
        // SAFETY: It takes no pointer.
        unsafe { libc::kill(command, libc::SIGINT) };
    }
}
