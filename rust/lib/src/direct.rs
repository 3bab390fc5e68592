// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading a clock through `/proc/pmuclock/page`.

use crate::device::{Device, Kind};
use crate::error::{checked, Error};
use crate::{arch, mapping::Mapping, permit::Permits, rseq::Area, Reading, Reason};
use pmuclock_core::user::{Header, Obstacle, Slot, IOCTL_GRANT, SLOT_BYTES};
use std::{fs::File, mem::offset_of, os::fd::AsRawFd};

/// A debugger's single steps abandon every attempt, so there has to be a last.
const ATTEMPTS: usize = 3;

/// What a direct read needs.
///
/// # Invariants
///
/// `page` is the module's, with `count` slots, and `base` is the place of a word in a slot.
#[derive(Debug)]
pub(crate) struct Slots {
    page: Mapping,
    pub(crate) count: u32,
    pub(crate) base: usize,
    pub(crate) area: Area,
}

impl Slots {
    fn map(kind: Kind, device: &Device) -> Result<Self, Reason> {
        let base = match kind {
            Kind::Cycles => offset_of!(Slot, ordered),
            Kind::CyclesRaw => offset_of!(Slot, raw),
            Kind::KvmHost => return Err(Reason::NotOffered),
        };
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
            Mapping::of(file.as_raw_fd(), bytes).map_err(|_| Reason::NoPage)
        };
        let header = map(0)?;
        // SAFETY: The mapping holds a header, which never changes.
        let count = unsafe { &*header.as_ptr::<Header>() }.slots();
        let count = count.ok_or(Reason::UnknownVersion)?;
        let page = map(count)?;
        Ok(Self {
            page,
            count,
            base,
            area,
        })
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> *const Slot {
        self.page.as_ptr::<Slot>().wrapping_add(1)
    }
}

#[derive(Debug)]
pub(crate) struct Direct {
    slots: Slots,
    permits: Permits,
}

impl Direct {
    pub(crate) fn new(kind: Kind, device: &Device) -> Result<Self, Reason> {
        Ok(Self {
            slots: Slots::map(kind, device)?,
            permits: Permits::new()?,
        })
    }

    /// One attempt.
    #[inline(always)]
    pub(crate) fn read(&self) -> Option<Reading> {
        arch::read_cycles(&self.slots)
    }

    #[inline(never)]
    fn persist(&self) -> Option<Reading> {
        (1..ATTEMPTS).find_map(|_| self.read())
    }

    /// For when [`Self::read`] has failed. Asking the module also has it refresh the slot.
    pub(crate) fn read_slowly(&self, device: &Device) -> Result<Reading, Error> {
        if let Some(reading) = self.persist() {
            return Ok(reading);
        }
        let (reading, obstacle) = device.ask()?;
        if obstacle == Obstacle::NeedsEvent as u32 && self.slots.area.is_registered() {
            self.permits.ask_now_and_then();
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
        if found == Obstacle::NeedsEvent as u32 {
            self.permits.ask()?;
            found = obstacle();
        }
        let reasons = [
            (Obstacle::NoCounter, Reason::NoCounter),
            (Obstacle::Hidden, Reason::Hidden),
            (Obstacle::NeedsEvent, Reason::Forbidden),
            (Obstacle::Forbidden, Reason::Forbidden),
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
