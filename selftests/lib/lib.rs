// SPDX-License-Identifier: GPL-2.0

//! What the tests and the benchmarks share. Documentation/selftests.md shows how to add one.

pub mod clock;
pub mod cpu;
mod current;
pub mod emulator;
pub mod export;
pub mod fault;
pub mod file;
pub mod forged;
pub mod ivshmem;
pub mod joint;
pub mod kmsg;
pub mod library;
pub mod mapping;
pub mod meter;
pub mod module;
pub mod msr;
pub mod need;
pub mod nested;
pub mod page;
pub mod perf;
pub mod pmu;
pub mod power;
pub mod process;
pub mod profile;
pub mod programs;
pub mod ring;
pub mod rings;
pub mod sampling;
pub mod sandbox;
pub mod siege;
pub mod skew;
pub mod stat;
pub mod status;
pub mod steady;
pub mod sync;
pub mod tally;
pub mod test;
pub mod throttle;
pub mod timekeeper;
pub mod trace;
pub mod tracefs;
pub mod traffic;
pub mod truth;
pub mod undo;
pub mod vmm;
pub mod wait;
pub mod watch;

/// What nearly every test uses.
pub mod prelude {
    pub use crate::{
        clock::{Device, CYCLES, CYCLE_CLOCKS, INSTRUCTIONS, KVM_HOST, RAW},
        cpu, emulator, file, module,
        need::Need,
        note,
        perf::{Attr, Event},
        pmu,
        process::{self, Child},
        sandbox::{self, refused, Skip},
        skew, status,
        test::Test,
        tracefs::{blank, Instance},
        undo,
        wait::{self, ms},
        watch::Watch,
    };
    pub use anyhow::{bail, ensure, Context, Result};
    pub use nix::errno::Errno;
}

/// Prints a KTAP diagnostic.
#[macro_export]
macro_rules! note {
    ($($argument:tt)*) => {
        format!($($argument)*).lines().for_each(|line| println!("# {line}"))
    };
}
