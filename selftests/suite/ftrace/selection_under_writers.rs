// SPDX-License-Identifier: GPL-2.0

//! A clock can be selected while events are being written. The kernel logs nothing, though the old
//! clock is far ahead of the new one, and the buffer has only stamps of the new one.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::TwoCpus]);

fn run() -> Result<()> {
    module::load()?;
    let (clock, cpus) = (Device::open(RAW)?, [cpu::first(), cpu::last()]);
    for _ in 0..20 {
        // Its stamps are seconds since 1970.
        let instance = Instance::on("tai")?;
        // The kernel's own events find out at once that the clock has changed.
        instance.enable("raw_syscalls")?;
        let (mut marker, done) = (&instance.raw_marker()?, AtomicBool::new(false));
        marker.write_all(&blank())?;
        cpu::on_each(&cpus, |side| {
            if side == 0 {
                wait::sleep(ms(5));
                let selected = instance.select(RAW);
                done.store(true, SeqCst);
                return selected;
            }
            while !done.load(SeqCst) {
                nix::unistd::getppid();
            }
            nix::unistd::getppid();
            Ok(())
        })?;
        instance.write("tracing_on", "0")?;
        cpu::pin(cpus[1])?;
        let (records, now) = (instance.records(cpus[1])?, clock.read()?);
        let is_sound = records.is_sorted_by_key(|record| record.stamp)
            && records.last().is_some_and(|last| last.stamp <= now);
        ensure!(is_sound, "the buffer has stamps of another clock, or none");
    }
    Ok(())
}
