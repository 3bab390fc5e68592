// SPDX-License-Identifier: GPL-2.0

//! The thread that gets the right to read counters is gone when the open returns, and never takes the
//! first place in a new PID namespace.

use nix::sched::{unshare, CloneFlags};
use testlib::{library, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::File("/proc/self/ns/pid")]);

fn run() -> Result<()> {
    module::load()?;
    for _ in 0..10 {
        let _reader = library::direct(CYCLES)?;
        // This is refused to a process with more than one thread.
        unshare(CloneFlags::CLONE_THREAD)?;
    }
    Child::fork(|| {
        unshare(CloneFlags::CLONE_NEWPID)?;
        let _reader = library::direct(CYCLES)?;
        Child::fork(|| {
            ensure!(std::process::id() == 1, "another was there first");
            Ok(())
        })?
        .join()
    })?
    .join()
}
