// SPDX-License-Identifier: GPL-2.0

//! The trace event `pmuclock:sync`, as Documentation/sync-records.md specifies it.

use pmuclock_core::clocks::{ClockId, Source, Unit};
use std::fmt;

macro_rules! record {
    ($($word:ident),+) => {
        /// One CPU's count, paired with the kernel's clocks.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Record {
            pub reason: u8,
            pub flags: u16,
            pub seq: u32,
            $(pub $word: u64,)+
        }

        impl Record {
            /// The names of the 64-bit fields, in the order in which a profile stores them.
            pub const WORDS: &[&str] = &[$(stringify!($word)),+];

            /// Makes a record from its fields. `words` are in the order of [`Self::WORDS`].
            pub fn new(reason: u8, flags: u16, seq: u32, mut words: impl Iterator<Item = u64>) -> Self {
                Self { reason, flags, seq, $($word: words.next().unwrap_or(0)),+ }
            }

            pub fn words(&self) -> [u64; Self::WORDS.len()] {
                [$(self.$word),+]
            }
        }
    };
}

record! {
    raw, offset, step, mono, span, mono_raw, kvm_host, counter,
    instructions_raw, instructions_offset, instructions_step
}

/// How many of [`Record::WORDS`] every record has. Those from before `pmu_instructions` lack the rest.
pub const FIRST_WORDS: usize = 8;

/// What a record says of one clock, whose value is `raw + offset`.
#[derive(Clone, Copy, PartialEq)]
pub struct Count {
    pub raw: u64,
    pub offset: u64,
    /// How much the offset has just grown.
    pub step: u64,
    pub is_counting: bool,
}

/// The values of [`Record::reason`]. Later modules may add more.
pub mod reason {
    pub const REQUESTED: u8 = 0;
    pub const TICK: u8 = 1;
    pub const SWITCH: u8 = 2;
    pub const IDLE_BEGINS: u8 = 3;
    pub const IDLE_ENDS: u8 = 4;
}

impl Record {
    pub fn is_counting(&self) -> bool {
        self.flags & 1 != 0
    }

    pub fn is_synchronised(&self) -> bool {
        self.flags & 2 != 0
    }

    /// Whether no record was lost between `earlier` and this one.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.seq == earlier.seq.wrapping_add(1)
    }
}

/// The clocks that a sync record pairs: the module's, and two of the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timebase {
    Module(ClockId),
    Mono,
    MonoRaw,
}

impl Timebase {
    pub const CYCLES: Self = Self::Module(ClockId::Cycles);
    pub const RAW: Self = Self::Module(ClockId::CyclesRaw);
    pub const KVM_HOST: Self = Self::Module(ClockId::KvmHost);

    pub fn all() -> impl Iterator<Item = Self> {
        let own = ClockId::ALL.into_iter().map(Self::Module);
        own.chain([Self::Mono, Self::MonoRaw])
    }

    /// The clock's name in `trace_clock`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Module(clock) => clock.name(),
            Self::Mono => "mono",
            Self::MonoRaw => "mono_raw",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|clock| clock.name() == name)
    }

    /// Whether the clock is a hardware counter. The others count nanoseconds.
    pub fn is_pmu(self) -> bool {
        matches!(self, Self::Module(clock) if clock.source() == Source::Pmu)
    }

    /// Whether the clock is stepped to keep its stamps in order across CPUs.
    pub fn has_steps(self) -> bool {
        matches!(self, Self::Module(clock) if clock.has_steps())
    }

    /// What the clock counts, as a report's columns name it.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Module(clock) if clock.unit() == Unit::Cycles => "cycles",
            Self::Module(clock) if clock.unit() == Unit::Instructions => "instructions",
            _ => "ns",
        }
    }

    pub fn count(self, r: &Record) -> Count {
        let (raw, offset, step, is_counting) = match self {
            Self::Module(clock) => match clock.unit() {
                Unit::Cycles => (r.raw, r.offset, r.step, r.is_counting()),
                Unit::Instructions => {
                    let (offset, step) = (r.instructions_offset, r.instructions_step);
                    (r.instructions_raw, offset, step, r.flags & 4 != 0)
                }
                Unit::Nanoseconds => (r.kvm_host, 0, 0, true),
            },
            Self::Mono => (r.mono, 0, 0, true),
            Self::MonoRaw => (r.mono_raw, 0, 0, true),
        };
        let (offset, step) = if self.has_steps() {
            (offset, step)
        } else {
            (0, 0)
        };
        Count {
            raw,
            offset,
            step,
            is_counting,
        }
    }

    /// The clock's value in `record`, after any step.
    pub fn at(self, record: &Record) -> u64 {
        let count = self.count(record);
        count.raw.wrapping_add(count.offset)
    }
}

impl fmt::Display for Timebase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
