// SPDX-License-Identifier: GPL-2.0

//! Measures what the scheduler's events cost. Two threads hand one CPU to each other, once before
//! the recording is set up and once with its events on.

use super::{instance::Instance, Args};
use crate::cpus;
use anyhow::{Context, Result};
use pmuclock_analysis::overhead::Handovers;
use pmuclock_formats::sync::Timebase;
use std::{
    fs::File,
    io::{self, Read, Write},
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
        let open = || pmuclock::Clock::open_system_call(Timebase::RAW.name());
        let cycles = clock.is_pmu().then(open).transpose()?;
        let start = Instant::now();
        let now = || match &cycles {
            Some(cycles) => Ok(cycles.read()?),
            None => Ok(start.elapsed().as_nanos() as u64),
        };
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
            yielding: take_turns(now, give_way, give_way)?,
            waking: take_turns(now, near, far)?,
        })
    })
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
