// SPDX-License-Identifier: GPL-2.0

//! Whichever allocation fails as a user takes `pmu_cycles`, the user has all of it or none.

use testlib::fault::{self, Injector};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu, fault::NEED]).disruptive();

/// Fails each allocation of `take` in turn. What it returns is a user, which `key` must count.
fn each_step<T>(injector: &Injector, key: &str, take: impl Fn() -> Result<T>) -> Result<()> {
    for nth in 1.. {
        let (user, left) = injector.fail(nth, &take)?;
        ensure!(
            (status::number(key)? > 0) == user.is_ok(),
            "{key} is wrong at allocation {nth}"
        );
        if user.is_ok() {
            status::expect("ordering", "on").with_context(|| format!("at allocation {nth}"))?;
        }
        if left > 0 {
            note!("{key}: {} allocations failed in turn", nth - 1);
            ensure!(nth > 1, "no allocation was made to fail");
            return user.map(drop);
        }
    }
    bail!("allocations without end")
}

/// Takes the instance off our clock when dropped.
struct Selected<'a>(&'a Instance);

impl Drop for Selected<'_> {
    fn drop(&mut self) {
        self.0
            .select("local")
            .expect("the instance can leave the clock");
    }
}

fn run() -> Result<()> {
    module::load()?;
    let (injector, instance) = (Injector::new()?, Instance::new()?);
    each_step(&injector, "pmu_cycles.open_devices", || {
        Device::open(CYCLES)
    })?;
    let select = || instance.select(CYCLES).map(|()| Selected(&instance));
    each_step(&injector, "pmu_cycles.trace_buffers", select)?;
    let clock = Device::open(CYCLES)?;
    each_step(&injector, "pmu_cycles.perf_events", || {
        Attr::cpu_clock().clock(clock.id()).on_thread()
    })
}
