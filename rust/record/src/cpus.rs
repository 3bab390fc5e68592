// SPDX-License-Identifier: GPL-2.0

//! Moving this thread between CPUs.

use anyhow::{Context, Result};
use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity, CpuSet};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that the thread may use, which leaves isolated ones alone.
pub fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD).context("cannot list the CPUs")?;
    let is_allowed = |cpu: &usize| set.is_set(*cpu) == Ok(true);
    Ok((0..CpuSet::count()).filter(is_allowed).collect())
}

/// The CPUs that were set aside at boot, and should not be disturbed.
pub fn isolated() -> Vec<usize> {
    let read = |name| crate::sysroot::read(&format!("/sys/devices/system/cpu/{name}"));
    let lists = ["isolated", "nohz_full"].map(|name| read(name).unwrap_or_default());
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    let ranges = lists.iter().flat_map(|list| list.split(','));
    ranges.filter_map(range).flatten().collect()
}

/// Keeps the thread on its present CPU while `action` runs.
pub fn stay(action: impl FnOnce() -> Result<()>) -> Result<()> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    let result = move_to(sched_getcpu()?).and_then(|()| action());
    sched_setaffinity(THIS_THREAD, &allowed)?;
    result
}

/// Keeps ordinary tasks off the thread's CPU while `action` runs, if real-time priority is allowed.
pub fn keep<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: It takes no pointer.
    let is_ordinary = unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER;
    let raised = is_ordinary && set_real_time(true).is_ok();
    let result = action();
    if raised {
        set_real_time(false)?;
    }
    result
}

/// Gives the thread the lowest real-time priority, or an ordinary one again.
pub fn set_real_time(on: bool) -> nix::Result<()> {
    let (policy, sched_priority) = match on {
        true => (libc::SCHED_FIFO, 1),
        false => (libc::SCHED_OTHER, 0),
    };
    // SAFETY: The parameter outlives the call.
    let set = unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) };
    nix::errno::Errno::result(set).map(drop)
}

pub fn move_to(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(THIS_THREAD, &set).with_context(|| format!("cannot move to CPU {cpu}"))
}
