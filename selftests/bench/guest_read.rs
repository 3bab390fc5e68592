// SPDX-License-Identifier: GPL-2.0

//! `kvm_host` in a trace event, in a perf sample and in a program, beside the guest's own clocks.
//!
//! A read never involves the host, so a page that the benchmark has filled costs the same.

use crate::library_read;
use crate::measure::{cost, target, Table};
use crate::perf_sample::sample;
use nix::libc;
use std::io::Write;
use testlib::{forged::Forged, library::Reader, prelude::*};

pub fn run() -> Result<()> {
    let forged = Forged::new()?;
    module::load()?;
    forged.expect_followed()?;
    cpu::pin(cpu::last())?;
    let instance = Instance::new()?;
    let mut marker = instance.raw_marker()?;
    let mut events = Table::new("per guest trace event");
    for clock in ["counter", "mono_raw", KVM_HOST] {
        instance.select(clock)?;
        events.row(clock, cost(1000, || Ok(marker.write_all(&blank())?))?);
    }

    let attr = Attr::tracepoint("task/task_rename")?.period(1);
    let clock = Device::open(KVM_HOST)?;
    let mut samples = Table::new("per guest perf sample");
    samples.row("no time", sample(attr.untimed())?);
    samples.row("mono_raw", sample(attr.clock(libc::CLOCK_MONOTONIC_RAW))?);
    samples.row(KVM_HOST, sample(attr.clock(clock.id()))?);
    let met = [events, samples]
        .iter()
        .all(|table| table.extra(KVM_HOST) <= table.extra("mono_raw"));
    target("kvm_host costs no more than mono_raw", met)?;
    library_read::compare(&Reader::open(KVM_HOST)?, KVM_HOST, |_| Ok(()))
}
