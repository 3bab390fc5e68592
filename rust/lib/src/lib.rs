// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the clocks of the pmuclock kernel module: `pmu_cycles`, `pmu_cycles_raw` and `kvm_host`.
//!
//! A value is the one that ftrace or perf would stamp an event with, there and then. A read is
//! *direct*, with no system call, where the kernel permits. [`Clock::mode`] says whether it is.
//!
//! A [`ThreadClock`] counts only the cycles of one thread, and a [`Region`] names a stretch of the
//! program for a recording.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod capi;
mod device;
mod direct;
mod error;
mod mode;
mod region;
mod thread;

pub use error::Error;
pub use mode::{Mode, Reason};
pub use region::Region;
pub use thread::ThreadClock;

use device::Device;
use direct::{Counters, Direct};
use pmuclock_core::clocks::ClockId;

/// A clock's value, and the CPU that it was read on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Reading {
    /// Cycles, or nanoseconds for `kvm_host`.
    pub value: u64,
    /// As `sched_getcpu` numbers them. The thread may have left it since.
    pub cpu: u32,
}

/// An open clock, which any thread, signal handler or forked child may read.
///
/// It owns a file descriptor, which is closed on `exec`, and keeps the module loaded.
#[derive(Debug)]
#[repr(C)]
pub struct Clock {
    /// A copy of what `direct` has, in the form and the place that are quickest to read.
    counters: Option<Counters>,
    clock: ClockId,
    device: Device,
    direct: Result<Direct, Reason>,
}

impl Clock {
    /// Opens `pmu_cycles`, `pmu_cycles_raw` or `kvm_host`.
    pub fn open(name: &str) -> Result<Self, Error> {
        let mut clock = Self::open_system_call(name)?;
        clock.direct = Direct::new(clock.clock, &clock.device);
        clock.counters = clock.direct.as_ref().ok().and_then(Direct::counters);
        // This thread's first read need not be the one that asks for access.
        clock.mode();
        Ok(clock)
    }

    /// Opens a clock whose every read is a system call. It maps nothing and opens no perf event.
    pub fn open_system_call(name: &str) -> Result<Self, Error> {
        let clock = ClockId::named(name.as_bytes()).ok_or(Error(libc::EINVAL))?;
        Ok(Self {
            counters: None,
            clock,
            device: Device::open(clock)?,
            direct: Err(Reason::Requested),
        })
    }

    /// The clock's value. It neither locks nor allocates, and leaves `errno` alone.
    #[inline]
    pub fn read(&self) -> Result<u64, Error> {
        match self.read_counter().or_else(|| self.read_host()) {
            Some(reading) => Ok(reading.value),
            None => self.read_value_slowly(),
        }
    }

    /// As [`Self::read`], with the CPU: values of `pmu_cycles_raw` compare only on the same one.
    #[inline]
    pub fn read_with_cpu(&self) -> Result<Reading, Error> {
        match self.read_counter().or_else(|| self.read_host()) {
            Some(reading) => Ok(reading),
            None => self.read_slowly(),
        }
    }

    /// One attempt at a direct read, if the clock is one that counts.
    #[inline(always)]
    fn read_counter(&self) -> Option<Reading> {
        // SAFETY: They are those of `self.direct`, which never changes once the clock is open.
        unsafe { self.counters.as_ref()?.read() }
    }

    /// The same, if it is `kvm_host`.
    #[inline(always)]
    fn read_host(&self) -> Option<Reading> {
        self.direct.as_ref().ok()?.read_host()
    }

    #[cold]
    fn read_value_slowly(&self) -> Result<u64, Error> {
        match &self.direct {
            Ok(_) => self.read_slowly().map(|reading| reading.value),
            Err(_) => self.device.read(),
        }
    }

    #[cold]
    fn read_slowly(&self) -> Result<Reading, Error> {
        match &self.direct {
            Ok(direct) => direct.read_slowly(&self.device),
            Err(_) => self.device.ask().map(|(reading, _)| reading),
        }
    }

    /// How this thread reads the clock at present, after asking again for any access that it lacks.
    pub fn mode(&self) -> Mode {
        let direct = self.direct.as_ref().map_err(|&reason| reason);
        match direct.and_then(|direct| direct.check(&self.device)) {
            Ok(()) => Mode::Direct,
            Err(reason) => Mode::SystemCall(reason),
        }
    }

    /// The bit for the `flags` in the header of a jitdump that is stamped with this clock.
    pub fn jitdump_flag(&self) -> u64 {
        1 << (32 + self.clock as u32)
    }
}
