// SPDX-License-Identifier: GPL-2.0

//! A request that cannot be met exactly is refused, and leaves no counter taken. A trace buffer may
//! outlive its recorder, and nothing that a recorder writes to a ring does harm.

use std::{io::Write, sync::atomic::Ordering::Relaxed};
use testlib::prelude::*;
use testlib::rings::{self, Rings};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let cpu = cpu::last();
    cpu::pin(cpu)?;
    let (good, free) = (rings::request(0, &[0]), pmu::free_counters(cpu)?);
    for (what, word, value, error) in [
        ("another version", 0, 2, Errno::EINVAL),
        ("a clock of nanoseconds", 1, 2, Errno::EINVAL),
        ("a ring of an odd size", 2, 1000, Errno::EINVAL),
        ("a ring that is too large", 2, 1 << 40, Errno::EINVAL),
        ("no event", 3, 0, Errno::EINVAL),
        ("five events", 3, 5, Errno::EINVAL),
        ("a software event", 4, 1, Errno::ENOENT),
        ("an unknown flag", 8, 4, Errno::EINVAL),
    ] {
        let mut request = good;
        request[word] = value;
        refused(what, Rings::start(&request), &[error])?;
    }
    if let Ok(kind) = file::read("/sys/bus/event_source/devices/kprobe/type") {
        let mut request = good;
        request[4] = kind.parse()?;
        refused("a kprobe", Rings::start(&request), &[Errno::ENOENT])?;
    }
    let hogs = pmu::Hogs::fill(&[cpu])?;
    refused("a full PMU", Rings::start(&good), &[Errno::ENOSPC])?;
    drop(hogs);
    ensure!(pmu::free_counters(cpu)? == free, "a counter was kept");
    process::as_nobody(|| refused("a user", Rings::start(&good), &[Errno::EACCES]))?;
    let instance = Instance::new()?;
    let select = || instance.select("pmu_cycles+counts");
    refused("a buffer with no recorder", select(), &[Errno::EINVAL])?;

    let rings = Rings::start(&good)?;
    status::expect("counts", "on")?;
    refused("a second recorder", Rings::start(&good), &[Errno::EBUSY])?;
    ensure!(module::unload().is_err(), "the module could be unloaded");
    select()?;
    let mut marker = instance.raw_marker()?;
    for junk in [0, u64::MAX, 0] {
        for _ in 0..rings.capacity() + 10 {
            marker.write_all(&blank())?;
            let words = rings.mapping.words().iter().step_by(997);
            words.for_each(|word| word.store(junk, Relaxed));
        }
    }
    drop(rings);
    status::wait_for("counts", "off")?;
    ensure!(pmu::free_counters(cpu)? == free, "a counter was kept");

    // The buffer's records would be too narrow for these rings.
    let mut wider = Rings::start(&rings::request(0, &[0, 0]))?;
    instance.records(cpu)?;
    marker.write_all(&[blank(); 2].concat())?;
    ensure!(instance.stamps(cpu)?.len() == 1, "the buffer has stopped");
    ensure!(wider.take(cpu).is_empty(), "it wrote to another's ring");
    Ok(())
}
