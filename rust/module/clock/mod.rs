// SPDX-License-Identifier: GPL-2.0

//! The clocks: what they read, whether they are offered, and who uses them.

pub(crate) mod counters;
mod cycles;
pub(crate) mod direct;
pub(crate) mod health;
pub(crate) mod kvm_host;
pub(crate) mod ordering;
pub(crate) mod sync;
pub(crate) mod users;

use crate::sys::cpu::Pinned;
use crate::sys::pmu;
use crate::sys::source::Entry;
use core::ffi::CStr;
use health::Health;
use kernel::prelude::*;

/// The discriminant is also the minor number of the clock's device.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    Cycles,
    CyclesRaw,
    KvmHost,
}

static CYCLES: Entry = Entry::of::<cycles::Ordered>();
static CYCLES_RAW: Entry = Entry::of::<cycles::Raw>();
static KVM_HOST: Entry = Entry::of::<kvm_host::KvmHost>();

impl Clock {
    pub(crate) const ALL: [Self; 3] = [Self::Cycles, Self::CyclesRaw, Self::KvmHost];
    pub(crate) const COUNT: usize = Self::ALL.len();
    pub(crate) const ENTRIES: [&'static Entry; Self::COUNT] = [&CYCLES, &CYCLES_RAW, &KVM_HOST];

    pub(crate) fn from_index(index: usize) -> Option<Self> {
        Self::ALL.get(index).copied()
    }

    pub(crate) fn c_name(self) -> &'static CStr {
        match self {
            Self::Cycles => c"pmu_cycles",
            Self::CyclesRaw => c"pmu_cycles_raw",
            Self::KvmHost => c"kvm_host",
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.c_name().to_str().unwrap_or_default()
    }

    pub(crate) fn entry(self) -> &'static Entry {
        Self::ENTRIES[self as usize]
    }

    /// Whether it takes new users. Ask, and count the user, with preemption off throughout.
    pub(crate) fn is_offered(self) -> bool {
        match self {
            Self::Cycles | Self::CyclesRaw => pmu::any_counting(),
            Self::KvmHost => kvm_host::is_offered(),
        }
    }

    /// May sleep.
    pub(crate) fn health(self) -> Health {
        match self {
            Self::Cycles | Self::CyclesRaw => counters::health(),
            Self::KvmHost => kvm_host::health(),
        }
    }

    /// Reads it for a caller that can take an error.
    pub(crate) fn read(self) -> Result<u64> {
        match Pinned::with(|here| self.entry().read(here)) {
            // Starting a counter takes cycles, so this CPU has never had one.
            0 if self == Self::CyclesRaw => Err(Error::from_errno(-(kernel::uapi::ENODATA as i32))),
            value => Ok(value),
        }
    }
}
