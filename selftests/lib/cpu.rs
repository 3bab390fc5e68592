// SPDX-License-Identifier: GPL-2.0

//! CPUs: which there are, running on one, and hotplug.

use crate::{file, undo};
use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    libc,
    sched::{sched_getcpu, sched_setaffinity, CpuSet},
    sys::resource::{getrusage, UsageWho},
    unistd::Pid,
};
use std::thread;

/// A list in /sys/devices/system/cpu, such as `possible`. A missing one is empty.
pub fn list(name: &str) -> Vec<usize> {
    let text = file::read(format!("/sys/devices/system/cpu/{name}")).unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

pub fn online() -> Vec<usize> {
    list("online")
}

pub fn first() -> usize {
    online()[0]
}

pub fn last() -> usize {
    *online().last().expect("some CPU is running this")
}

pub fn current() -> Result<usize> {
    Ok(sched_getcpu()?)
}

/// Lets the calling thread run on `cpus` only.
pub fn allow(cpus: &[usize]) -> Result<()> {
    confine(Pid::from_raw(0), cpus)
}

/// Lets another thread run on `cpus` only.
pub fn confine(thread: Pid, cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    sched_setaffinity(thread, &set).with_context(|| format!("moving to CPUs {cpus:?}"))
}

/// Gives the calling thread a scheduling policy, such as `SCHED_FIFO`.
pub fn set_policy(policy: i32, sched_priority: i32) -> Result<()> {
    let parameters = libc::sched_param { sched_priority };
    // SAFETY: the parameters outlive the call.
    let result = unsafe { libc::sched_setscheduler(0, policy, &parameters) };
    Ok(Errno::result(result).map(drop)?)
}

pub fn pin(cpu: usize) -> Result<()> {
    allow(&[cpu])
}

/// Runs `work(index)` in a thread pinned to each `cpus[index]`, all at once.
pub fn on_each<T: Send>(
    cpus: &[usize],
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |(index, &cpu): (usize, &usize)| {
            scope.spawn(move || {
                let result = pin(cpu).and_then(|()| work(index));
                // End the whole test, since the other threads may be waiting for this one.
                result.unwrap_or_else(|error| crate::process::exit(Err(error)))
            })
        };
        let threads = Vec::from_iter(cpus.iter().enumerate().map(spawn));
        let results = threads.into_iter().map(|thread| thread.join().ok());
        results.collect::<Option<_>>().context("a thread panicked")
    })
}

/// How often the calling thread has left its CPU.
#[derive(Clone, Copy, PartialEq)]
pub struct Switches {
    pub asleep: i64,
    pub preempted: i64,
}

pub fn switches() -> Result<Switches> {
    let usage = getrusage(UsageWho::RUSAGE_THREAD)?;
    Ok(Switches {
        asleep: usage.voluntary_context_switches(),
        preempted: usage.involuntary_context_switches(),
    })
}

pub fn hotplug_file(cpu: usize) -> String {
    format!("/sys/devices/system/cpu/cpu{cpu}/online")
}

pub fn set_online(cpu: usize, online: bool) -> Result<()> {
    undo::set(&hotplug_file(cpu), if online { "1" } else { "0" })
}
