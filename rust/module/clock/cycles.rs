// SPDX-License-Identifier: GPL-2.0

//! The read paths of `pmu_cycles_raw` and `pmu_cycles`.
//!
//! Each ends in a jump to its careful half, so that the quick half needs no stack frame.

use crate::pmuclock_core::counter;
use crate::pmuclock_core::order::Cpu as _;
use crate::sys::cpu::Pinned;
use crate::sys::pmu::{Local, CPUS};
use crate::sys::source::Source;

/// This CPU's own count.
pub(super) struct Raw;

impl Raw {
    #[cold]
    #[inline(never)]
    pub(super) fn read_carefully(here: &Pinned) -> u64 {
        counter::read_carefully(&Local::new(here))
    }
}

impl Source for Raw {
    #[inline(always)]
    fn read(here: &Pinned) -> u64 {
        counter::read_quickly(&Local::new(here)).unwrap_or_else(|| Self::read_carefully(here))
    }
}

/// This CPU's count plus its offset. No step can come between the two, since a step never
/// interrupts a read.
pub(super) struct Ordered;

impl Ordered {
    #[cold]
    #[inline(never)]
    pub(super) fn read_carefully(here: &Pinned) -> u64 {
        Raw::read_carefully(here).wrapping_add(CPUS.here(here).offset().get())
    }
}

impl Source for Ordered {
    #[inline(always)]
    fn read(here: &Pinned) -> u64 {
        let local = Local::new(here);
        match counter::read_quickly(&local) {
            Some(raw) => raw.wrapping_add(local.cpu().offset().get()),
            None => Self::read_carefully(here),
        }
    }
}
