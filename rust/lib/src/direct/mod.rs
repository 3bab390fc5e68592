// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading a clock through `/proc/pmuclock/page`.

mod arch;
mod host;
mod mapping;
mod permit;
mod rseq;
#[cfg(target_arch = "x86_64")]
mod spare_thread;

pub(crate) use {arch::thread_pointer, mapping::Mapping};

use self::{host::Host, permit::Permits, rseq::Area};
use crate::device::Device;
use crate::error::{checked, Error};
use crate::{Reading, Reason};
use pmuclock_core::clocks::{self, ClockId};
use pmuclock_core::user::{CounterSlot, Header, Obstacle, IOCTL_GRANT, SLOT_BYTES};
use std::{fs::File, mem::offset_of, os::fd::AsRawFd};

/// How often a direct read is tried. There is a limit because under a debugger's single steps the
/// kernel abandons every attempt.
const ATTEMPTS: usize = 3;

/// What every direct read needs.
///
/// # Invariants
///
/// `page` is one of the module's, with `count` slots.
#[derive(Debug)]
pub(crate) struct Slots {
    page: Mapping,
    count: u32,
    area: Area,
}

impl Slots {
    /// Maps the slots of the clock behind `device`, and also returns the file that they are in.
    fn map(device: &Device) -> Result<(Self, File), Reason> {
        let area = Area::find().ok_or(Reason::NoRseq)?;
        let file = File::open("/proc/pmuclock/page").map_err(|_| Reason::NoPage)?;
        let grant = || {
            // SAFETY: The request takes a descriptor, and no pointer.
            unsafe { libc::ioctl(file.as_raw_fd(), IOCTL_GRANT as _, device.as_raw_fd()) }
        };
        checked(grant).map_err(|error| match error.0 {
            libc::EOPNOTSUPP => Reason::NoHooks,
            _ => Reason::NoPage,
        })?;
        let map = |slots: u32| {
            let bytes = (slots as usize + 1) * SLOT_BYTES;
            Mapping::of(file.as_raw_fd(), 0, bytes).map_err(|_| Reason::NoPage)
        };
        let header = map(0)?;
        // SAFETY: The mapping holds a header, which never changes.
        let count = unsafe { &*header.as_ptr::<Header>() }.slots();
        let count = count.ok_or(Reason::UnknownVersion)?;
        let page = map(count)?;
        Ok((Self { page, count, area }, file))
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> *const u8 {
        self.page.as_ptr::<u8>().wrapping_add(SLOT_BYTES)
    }
}

/// All that a read of a clock that counts needs.
///
/// # Invariants
///
/// The first three are those of a [`Slots`] of [`CounterSlot`]s, and `base` is the offset in each of
/// the value that the clock counts from.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Counters {
    area: Area,
    first: usize,
    count: usize,
    base: usize,
}

impl Counters {
    /// One attempt.
    ///
    /// # Safety
    ///
    /// The [`Direct`] that these came from must still exist.
    #[inline(always)]
    pub(crate) unsafe fn read(&self) -> Option<Reading> {
        // SAFETY: By the caller's promise.
        unsafe { arch::read_counter(self) }
    }
}

#[derive(Debug)]
enum Source {
    Pmu(Counters, Permits),
    Host(Host),
}

/// The permits go before the page. As the module frees that, it takes back any right that perf has
/// left behind.
#[derive(Debug)]
pub(crate) struct Direct {
    source: Source,
    slots: Slots,
}

impl Direct {
    /// `device` must be that of `clock`, which decides what the slots are.
    pub(crate) fn new(clock: ClockId, device: &Device) -> Result<Self, Reason> {
        let (slots, file) = Slots::map(device)?;
        let base = match clock.has_steps() {
            true => offset_of!(CounterSlot, ordered),
            false => offset_of!(CounterSlot, raw),
        };
        let source = match clock.source() {
            clocks::Source::Pmu => {
                let counters = Counters {
                    first: slots.first().expose_provenance(),
                    area: slots.area,
                    count: slots.count as usize,
                    base,
                };
                Source::Pmu(counters, Permits::new()?)
            }
            clocks::Source::Host => Source::Host(Host::map(&file, slots.count)?),
        };
        Ok(Self { slots, source })
    }

    pub(crate) fn counters(&self) -> Option<Counters> {
        match self.source {
            Source::Pmu(counters, _) => Some(counters),
            Source::Host(_) => None,
        }
    }

    /// One attempt, if the clock is `kvm_host`.
    #[inline(always)]
    pub(crate) fn read_host(&self) -> Option<Reading> {
        match &self.source {
            Source::Pmu(..) => None,
            Source::Host(host) => arch::read_host(&self.slots, host),
        }
    }

    #[inline(never)]
    fn persist(&self) -> Option<Reading> {
        (1..ATTEMPTS).find_map(|_| match &self.source {
            // SAFETY: They are this one's.
            Source::Pmu(counters, _) => unsafe { counters.read() },
            Source::Host(_) => self.read_host(),
        })
    }

    /// For when an attempt has failed. Asking the module also has it refresh the slot.
    pub(crate) fn read_slowly(&self, device: &Device) -> Result<Reading, Error> {
        if let Some(reading) = self.persist() {
            return Ok(reading);
        }
        let (mut reading, obstacle) = device.ask()?;
        match &self.source {
            Source::Pmu(_, permits) => {
                if obstacle == Obstacle::NeedsEvent as u32 && self.slots.area.is_registered() {
                    permits.ask_now_and_then();
                }
            }
            Source::Host(host) => reading.value = host.raise(reading.value),
        }
        Ok(reading)
    }

    /// Does what it can to make this thread's reads direct, and tries one.
    pub(crate) fn check(&self, device: &Device) -> Result<(), Reason> {
        if !self.slots.area.is_registered() {
            return Err(Reason::NoRseq);
        }
        let obstacle = || match device.ask() {
            Ok((_, obstacle)) => obstacle,
            Err(Error(libc::ENODATA)) => Obstacle::NoCounter as u32,
            Err(_) => 0,
        };
        let mut found = obstacle();
        match &self.source {
            Source::Pmu(_, permits) if found == Obstacle::NeedsEvent as u32 => {
                permits.ask()?;
                found = obstacle();
            }
            Source::Pmu(..) => {}
            Source::Host(_) => Host::check_thread()?,
        }
        let reasons = [
            (Obstacle::NoCounter, Reason::NoCounter),
            (Obstacle::Hidden, Reason::Hidden),
            (Obstacle::NeedsEvent, Reason::Forbidden),
            (Obstacle::Forbidden, Reason::Forbidden),
            (Obstacle::Unsynchronised, Reason::Unsynchronised),
        ];
        match reasons
            .iter()
            .find(|(obstacle, _)| *obstacle as u32 == found)
        {
            Some(&(_, reason)) => Err(reason),
            None if found != 0 => Err(Reason::NotOffered),
            None => self.persist().map(drop).ok_or(Reason::Interrupted),
        }
    }
}
