// SPDX-License-Identifier: GPL-2.0

//! The scheduler hooks are in place when a write to `trace_clock` returns, also while the module's
//! own work item, which would attach them too, gets no time.

use nix::libc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use testlib::prelude::*;

pub const TEST: Test =
    Test::new(run, &[Need::Pmu, Need::TwoCpus, Need::File(WORKERS)]).disruptive();

const WORKERS: &str = "/sys/devices/virtual/workqueue/cpumask";

fn run() -> Result<()> {
    module::load()?;
    let instance = Instance::new()?;
    let cpus = [cpu::first(), cpu::online()[1]];
    undo::set(WORKERS, &format!("{:x}", 1u64 << cpus[1]))?;
    let (hogging, done) = (AtomicBool::new(false), AtomicBool::new(false));
    cpu::on_each(&cpus, |side| {
        if side == 1 {
            let result = cpu::set_policy(libc::SCHED_FIFO, 1);
            hogging.store(true, SeqCst);
            result?;
            while !done.load(SeqCst) {
                std::hint::spin_loop();
            }
            return Ok(());
        }
        while !hogging.load(SeqCst) {
            std::hint::spin_loop();
        }
        let result = instance
            .select(CYCLES)
            .and_then(|()| status::expect("ordering", "on"));
        done.store(true, SeqCst);
        result
    })
    .map(drop)
}
