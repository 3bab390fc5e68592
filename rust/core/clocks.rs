// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of clocks, which the module, the library and the command all go by.

use core::ffi::CStr;

/// Where a clock's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A hardware counter on each CPU. Its stamps are counts.
    Pmu,
    /// The host's page. Its stamps are nanoseconds.
    Host,
}

/// What a clock counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The cycles in which the CPU was not halted.
    Cycles,
    /// The instructions that the CPU retired.
    Instructions,
    /// Time.
    Nanoseconds,
}

macro_rules! table {
    ($($(#[$doc:meta])* $id:ident: $name:literal, $unit:ident, steps: $steps:literal, descriptor: $fd:literal;)+) => {
        /// One of the clocks. The discriminant is the minor number of its device.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ClockId {
            $($(#[$doc])* $id,)+
        }

        impl ClockId {
            /// How many there are.
            pub const COUNT: usize = [$($name),+].len();
            /// All of them, by minor number.
            pub const ALL: [Self; Self::COUNT] = [$(Self::$id),+];

            /// Its name in `trace_clock` and in `/dev/pmuclock/`.
            pub const fn c_name(self) -> &'static CStr {
                match self { $(Self::$id => $name,)+ }
            }

            /// What it counts.
            pub const fn unit(self) -> Unit {
                match self { $(Self::$id => Unit::$unit,)+ }
            }

            /// Whether the scheduler's hooks step it, to keep its stamps in order across CPUs.
            pub const fn has_steps(self) -> bool {
                match self { $(Self::$id => $steps,)+ }
            }

            /// The file descriptor on which perf is given its device. A perf.data's clock id follows
            /// from this number.
            pub const fn descriptor(self) -> i32 {
                match self { $(Self::$id => $fd,)+ }
            }
        }
    };
}

// Device numbers and stored files depend on the order, so a new row goes at the end.
table! {
    /// Cycles, in order across CPUs.
    Cycles: c"pmu_cycles", Cycles, steps: true, descriptor: 9;
    /// Each CPU's own cycles.
    CyclesRaw: c"pmu_cycles_raw", Cycles, steps: false, descriptor: 8;
    /// In a KVM guest, the host's `CLOCK_MONOTONIC_RAW`.
    KvmHost: c"kvm_host", Nanoseconds, steps: false, descriptor: 7;
    /// Retired instructions, in order across CPUs.
    Instructions: c"pmu_instructions", Instructions, steps: true, descriptor: 6;
}

impl ClockId {
    /// [`Self::c_name`] as text.
    pub const fn name(self) -> &'static str {
        match self.c_name().to_str() {
            Ok(name) => name,
            Err(_) => "",
        }
    }

    /// Where its value comes from.
    pub const fn source(self) -> Source {
        match self.unit() {
            Unit::Cycles | Unit::Instructions => Source::Pmu,
            Unit::Nanoseconds => Source::Host,
        }
    }

    /// The clock of exactly this name.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|clock| clock.c_name().to_bytes() == name)
    }

    /// The clock whose device has this minor number.
    pub fn from_minor(minor: usize) -> Option<Self> {
        Self::ALL.get(minor).copied()
    }

    /// The dynamic POSIX clock id of a device that is open on `descriptor`.
    pub const fn posix_id(descriptor: i32) -> i32 {
        const CLOCKFD: i32 = 3;
        (!descriptor << 3) | CLOCKFD
    }
}
