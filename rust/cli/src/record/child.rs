// SPDX-License-Identifier: GPL-2.0

//! Runs a recorder, and outlives Ctrl-C so that the recording can be finished.

use anyhow::{Context, Result};
use std::{
    io, mem,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitCode, ExitStatus},
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst},
};

/// The running recorder, or 0.
static RECORDER: AtomicI32 = AtomicI32::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Runs `command` to its end. SIGINT, SIGTERM and SIGHUP reach it as SIGINT, as does the death of
/// this thread. From this call on, those signals no longer end this process.
pub fn run(command: &mut Command) -> Result<ExitStatus> {
    catch_signals()?;
    let stop_with_parent = || {
        // SAFETY: This option takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGINT as libc::c_ulong) };
        Ok(())
    };
    // SAFETY: The closure makes one system call, which is safe between fork and exec.
    let child = unsafe { command.pre_exec(stop_with_parent) }.spawn();
    let program = command.get_program().to_string_lossy();
    let mut child = child.with_context(|| format!("cannot run {program}"))?;
    RECORDER.store(child.id() as i32, SeqCst);
    if INTERRUPTED.load(SeqCst) {
        interrupt_recorder();
    }
    let status = child.wait();
    RECORDER.store(0, SeqCst);
    status.with_context(|| format!("cannot wait for {program}"))
}

/// From now on SIGINT, SIGTERM and SIGHUP do not end this process, but make it [`interrupted`].
pub fn catch_signals() -> Result<()> {
    let signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
    signals
        .into_iter()
        .try_for_each(catch)
        .context("cannot catch signals")
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

/// The status that a shell would report.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}

fn catch(signal: libc::c_int) -> io::Result<()> {
    // SAFETY: All zeroes is a valid `sigaction`, both calls get pointers to one, and the handler
    // does only what is safe in a handler.
    let result = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        // As under nohup.
        if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
            return Ok(());
        }
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, ptr::null_mut())
    };
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

extern "C" fn on_signal(signal: libc::c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
    INTERRUPTED.store(true, SeqCst);
    // The terminal sends Ctrl-C to the recorder too.
    if (signal, info.si_code) != (libc::SIGINT, libc::SI_KERNEL) {
        interrupt_recorder();
    }
}

fn interrupt_recorder() {
    let recorder = RECORDER.load(SeqCst);
    if recorder > 0 {
        // SAFETY: It takes no pointer.
        unsafe { libc::kill(recorder, libc::SIGINT) };
    }
}
