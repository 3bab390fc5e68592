// SPDX-License-Identifier: GPL-2.0

//! Moving this thread between CPUs.

use anyhow::{Context, Result};
use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity, CpuSet};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::fs;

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
    lists.iter().flat_map(|list| parse_list(list)).collect()
}

/// The CPUs of a list such as `0-2,5`.
fn parse_list(list: &str) -> impl Iterator<Item = usize> + '_ {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

/// The name of each CPU's PMU, unless the machine has only one kind of core.
pub fn kinds() -> BTreeMap<u32, String> {
    let sources = fs::read_dir("/sys/bus/event_source/devices").into_iter();
    let mut kinds = BTreeMap::new();
    for source in sources.flatten().flatten() {
        // Only the PMUs of cores have this file.
        let list = fs::read_to_string(source.path().join("cpus")).unwrap_or_default();
        let name = source.file_name().to_string_lossy().into_owned();
        kinds.extend(parse_list(&list).map(|cpu| (cpu as u32, name.clone())));
    }
    if kinds.values().min() == kinds.values().max() {
        kinds.clear();
    }
    kinds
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
