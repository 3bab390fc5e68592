// SPDX-License-Identifier: GPL-2.0

//! The trace event `pmuclock:sync`, as Documentation/sync-records.md specifies it.

use pmuclock_core::clocks::ClockId;
use std::fmt;

/// One CPU's count, paired with the kernel's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record {
    pub reason: u8,
    pub flags: u16,
    pub seq: u32,
    pub raw: u64,
    pub offset: u64,
    pub step: u64,
    pub mono: u64,
    pub span: u64,
    pub mono_raw: u64,
    pub kvm_host: u64,
    pub counter: u64,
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
    Cycles,
    Raw,
    Mono,
    MonoRaw,
    KvmHost,
}

impl Timebase {
    pub const ALL: [Self; 5] = [
        Self::Cycles,
        Self::Raw,
        Self::Mono,
        Self::MonoRaw,
        Self::KvmHost,
    ];

    /// Its name in `trace_clock`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cycles => ClockId::Cycles.name(),
            Self::Raw => ClockId::CyclesRaw.name(),
            Self::Mono => "mono",
            Self::MonoRaw => "mono_raw",
            Self::KvmHost => ClockId::KvmHost.name(),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|clock| clock.name() == name)
    }

    pub fn counts_cycles(self) -> bool {
        matches!(self, Self::Cycles | Self::Raw)
    }

    /// Its value in `record`, after any step.
    pub fn at(self, record: &Record) -> u64 {
        match self {
            Self::Cycles => record.raw.wrapping_add(record.offset),
            Self::Raw => record.raw,
            Self::Mono => record.mono,
            Self::MonoRaw => record.mono_raw,
            Self::KvmHost => record.kvm_host,
        }
    }
}

impl fmt::Display for Timebase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
