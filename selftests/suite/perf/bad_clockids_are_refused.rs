// SPDX-License-Identifier: GPL-2.0

//! An id that is not an open descriptor on one of our devices gets the kernel's own answer.

use nix::libc;
use std::fs::File;
use testlib::clock::id_of;
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let clock = Device::open(CYCLES)?;
    let mut others = Vec::from_iter(File::open("/dev/ptp0"));
    for path in ["/dev/null", "/dev/pmuclock", status::FILE] {
        others.push(File::open(path)?);
    }
    let closed = Device::open(RAW)?.id();
    // Our descriptor's number, under the tags of the other kinds of dynamic clock.
    let mistagged = [0, 1, 2, 4, 5, 6].map(|tag| (clock.id() & !7) | tag);
    let ids = others
        .iter()
        .map(id_of)
        .chain(mistagged)
        .chain([closed, 99, i32::MAX, i32::MIN | 3]);
    for id in ids {
        let event = Attr::cpu_clock().clock(id).on_thread();
        refused(&format!("clockid {id}"), event, &[Errno::EINVAL])?;
    }
    // A good id excuses nothing else.
    let no_cpu = Attr::cpu_clock().clock(clock.id()).on_cpu(1 << 20);
    refused("a CPU that does not exist", no_cpu, &[Errno::EINVAL])?;
    let unsafe_in_nmi = Attr::cycles().clock(libc::CLOCK_REALTIME).on_thread();
    refused("CLOCK_REALTIME on cycles", unsafe_in_nmi, &[Errno::EINVAL])?;
    let _stock = Attr::cycles()
        .clock(libc::CLOCK_MONOTONIC_RAW)
        .on_thread()?;
    status::expect_both("perf_events", "0")
}
