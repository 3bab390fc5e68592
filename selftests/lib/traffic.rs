// SPDX-License-Identifier: GPL-2.0

//! Processes that use the clocks in every way, while a test does something to them.

use crate::prelude::*;
use std::fs::File;
use std::io::{Read, Write};

/// Opens a clock, reads it, and samples on it in this process and in a child.
pub fn use_perf(name: &str) -> Result<()> {
    let clock = Device::open(name)?;
    clock.read()?;
    let attr = Attr::cpu_clock()
        .period(1_000_000)
        .clock(clock.id())
        .inherit();
    let event = attr.on_thread_at(cpu::current()?)?;
    let _ring = event.ring()?;
    Child::fork(|| clock.read().map(drop))?.join()
}

/// An event on a clock whose device has been closed again, so that only the event uses the clock.
pub fn event_on(name: &str) -> Result<Event> {
    let clock = Device::open(name)?;
    Attr::cpu_clock().clock(clock.id()).on_thread()
}

/// Switches an instance to a clock, writes to it, and switches away.
pub fn use_ftrace(instance: &Instance, name: &str) -> Result<()> {
    switch_quietly(instance, name)?;
    let written = instance.mark("traffic");
    switch_quietly(instance, "local").and(written)
}

/// ftrace changes the clock before it stops the writers, and warns if one of them sees time go back.
fn switch_quietly(instance: &Instance, name: &str) -> Result<()> {
    instance.write("tracing_on", "0")?;
    // Emptying the buffer waits for the writers that are in the middle of a record.
    File::create(instance.path("trace"))?;
    let selected = instance.select(name);
    instance.write("tracing_on", "1").and(selected)
}

/// Turns the errors of a module that is absent, loading or unloading into `false`.
pub fn unless_absent(result: Result<()>) -> Result<bool> {
    const ABSENT: [Errno; 4] = [Errno::ENOENT, Errno::ENODEV, Errno::ENXIO, Errno::EINVAL];
    match result {
        Ok(()) => Ok(true),
        Err(error) if sandbox::errno(&error).is_some_and(|errno| ABSENT.contains(&errno)) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Two processes that wake each other across CPUs, about once a millisecond.
pub fn wakeups() -> Result<[Child; 2]> {
    let (mut ear, mut mouth) = process::pipe()?;
    let wakee = Child::repeat(|| {
        cpu::pin(cpu::first())?;
        Ok(ear.read_exact(&mut [0])?)
    })?;
    let waker = Child::repeat(|| {
        wait::sleep(ms(1));
        Ok(mouth.write_all(&[0])?)
    })?;
    Ok([wakee, waker])
}
