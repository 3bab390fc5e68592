// SPDX-License-Identifier: GPL-2.0

//! Measures what the scheduler's events cost. Two threads hand one CPU to each other, once before
//! the recording is set up and once with its events on.

use super::{instance::Instance, Args};
use crate::cpus;
use anyhow::{Context, Result};
use perf_event_open_sys::{bindings as perf, perf_event_open};
use pmuclock_analysis::overhead::Handovers;
use pmuclock_formats::sync::Timebase;
use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::FromRawFd,
    process, thread,
    time::Instant,
};

const BATCHES: usize = 27;
/// How often each thread gets the CPU in a batch. It is small, so that few batches meet a tick.
const TURNS: usize = 16;

/// The first of the two measurements.
pub struct Untraced {
    pub cpu: u32,
    clock: Timebase,
    pub handovers: Handovers,
}

impl Untraced {
    /// Fails where real-time scheduling is forbidden.
    pub fn measure(clock: Timebase) -> Result<Self> {
        let isolated = cpus::isolated();
        let mut allowed = cpus::allowed()?.into_iter();
        let cpu = allowed.find(|cpu| !isolated.contains(cpu));
        let cpu = cpu.context("every CPU is isolated")? as u32;
        Ok(Self {
            cpu,
            clock,
            handovers: measure(cpu, clock, || Ok(()))?,
        })
    }

    /// Measures again with `events` switched on, and with pid filters like the subject's. `events`
    /// must have no tracer yet. Afterwards it is off, and has no pid filters.
    pub fn traced(&self, args: &Args, events: &Instance) -> Result<Option<Handovers>> {
        let left_out = events.having(["set_ftrace_notrace_pid", "set_event_notrace_pid"]);
        let followed = events.having(["set_ftrace_pid", "set_event_pid"]);
        let left_out = Vec::from_iter(left_out);
        let followed = Vec::from_iter(followed.filter(|_| args.follows_tasks()));
        let set = |filters: &[&str], value: String| {
            filters.iter().try_for_each(|it| events.write(it, &value))
        };
        let handovers = measure(self.cpu, self.clock, || {
            set(&left_out, process::id().to_string())?;
            set(&followed, super::thread_id().to_string())?;
            events.write("tracing_on", "1")
        });
        events.write("tracing_on", "0")?;
        set(&[left_out, followed].concat(), String::new())?;
        Ok(handovers.ok())
    }
}

/// `prepare` runs in the first thread before it starts the second, which inherits its pid filters.
fn measure(
    cpu: u32,
    clock: Timebase,
    prepare: impl FnOnce() -> Result<()> + Send,
) -> Result<Handovers> {
    super::in_thread(|| {
        let now = reader(cpu, clock)?;
        cpus::move_to(cpu as usize)?;
        prepare()?;
        // Between two real-time threads, every yield is a switch and no wake-up preempts.
        cpus::set_real_time(true)?;
        let give_way = || {
            thread::yield_now();
            Ok(())
        };
        let ((mut near_in, mut far_out), (mut far_in, mut near_out)) = (pipe()?, pipe()?);
        let near = move || near_out.write_all(b"x").and(near_in.read_exact(&mut [0]));
        let far = move || far_in.read_exact(&mut [0]).and(far_out.write_all(b"x"));
        Ok(Handovers {
            yielding: take_turns(&now, give_way, give_way)?,
            waking: take_turns(&now, near, far)?,
        })
    })
}

/// Reads something that counts what `clock` does on `cpu`. It must not be a clock that steps,
/// since steps come at the very switches that are being measured.
fn reader(cpu: u32, clock: Timebase) -> Result<Box<dyn Fn() -> Result<u64>>> {
    let start = Instant::now();
    Ok(match clock.unit() {
        "cycles" => {
            let raw = pmuclock::Clock::open_system_call(Timebase::RAW.name())?;
            Box::new(move || Ok(raw.read()?))
        }
        "instructions" => {
            let counter = count_instructions(cpu)?;
            Box::new(move || {
                let mut count = [0; 8];
                (&counter).read_exact(&mut count)?;
                Ok(u64::from_ne_bytes(count))
            })
        }
        _ => Box::new(move || Ok(start.elapsed().as_nanos() as u64)),
    })
}

/// The event is pinned, so reading it fails if no counter is free.
fn count_instructions(cpu: u32) -> Result<File> {
    let mut attr = perf::perf_event_attr {
        size: size_of::<perf::perf_event_attr>() as u32,
        type_: perf::PERF_TYPE_HARDWARE,
        config: perf::PERF_COUNT_HW_INSTRUCTIONS.into(),
        ..Default::default()
    };
    attr.set_pinned(1);
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: The attributes hold no pointer, and state their own size.
    let fd = nix::errno::Errno::result(unsafe {
        perf_event_open(&mut attr, -1, cpu as i32, -1, flags)
    })?;
    // SAFETY: The descriptor is new, and has no other owner.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn pipe() -> Result<(File, File)> {
    let (from, to) = nix::unistd::pipe()?;
    Ok((from.into(), to.into()))
}

/// What one handover took in each batch.
fn take_turns(
    now: impl Fn() -> Result<u64>,
    mut near: impl FnMut() -> io::Result<()>,
    mut far: impl FnMut() -> io::Result<()> + Send,
) -> Result<Vec<f64>> {
    thread::scope(|scope| {
        // Each side owns its ends of the pipes, so if one fails, the other does not wait for it.
        let far = move || (0..BATCHES * TURNS).try_for_each(|_| far());
        thread::Builder::new().spawn_scoped(scope, far)?;
        let batch = move |_| {
            let start = now()?;
            (0..TURNS).try_for_each(|_| near())?;
            Ok(now()?.saturating_sub(start) as f64 / (2 * TURNS) as f64)
        };
        (0..BATCHES).map(batch).collect()
    })
}
