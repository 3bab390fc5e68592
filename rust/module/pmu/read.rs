// SPDX-License-Identifier: GPL-2.0

//! The read paths of the clocks that count. `KIND` is a [`Kind`], as a number.

use super::raw::{Kind, Local, Which};
use crate::pmuclock_core::counter;
use crate::pmuclock_core::order::Cpu as _;
use crate::sys::cpu::{Area, PreemptOff};
use crate::sys::trace_clock::TraceClock;

pub(crate) const CYCLES: usize = Kind::Cycles as usize;
pub(crate) const INSTRUCTIONS: usize = Kind::Instructions as usize;

/// This CPU's own count.
pub(crate) struct Raw<const KIND: usize>;

impl<const KIND: usize> TraceClock for Raw<KIND> {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        counter::read_quickly(&Local::new(here, Which::Clock(Kind::ALL[KIND])))
    }

    #[inline(always)]
    fn read_carefully(here: &PreemptOff) -> u64 {
        read_carefully(here, Which::Clock(Kind::ALL[KIND]))
    }
}

/// This CPU's count plus its offset. No step can come between the two, since a step never
/// interrupts a read.
pub(crate) struct Ordered<const KIND: usize>;

impl<const KIND: usize> Ordered<KIND> {
    /// As [`TraceClock::read_quickly`].
    #[inline(always)]
    pub(crate) fn read_within(area: Area<'_>) -> Option<u64> {
        let (local, cpu) = Local::with_cpu(area, Kind::ALL[KIND]);
        Some(counter::read_quickly(&local)?.wrapping_add(cpu.offset().get()))
    }
}

impl<const KIND: usize> TraceClock for Ordered<KIND> {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        Self::read_within(Area::new(here))
    }

    #[cold]
    #[inline(never)]
    fn read_carefully(here: &PreemptOff) -> u64 {
        let count = Raw::<KIND>::read_carefully(here);
        count.wrapping_add(Kind::ALL[KIND].here(here).offset().get())
    }
}

/// This CPU's own count of a clock's event.
#[inline(always)]
pub(crate) fn read(here: &PreemptOff, kind: Kind) -> u64 {
    match kind {
        Kind::Cycles => Raw::<CYCLES>::read(here),
        Kind::Instructions => Raw::<INSTRUCTIONS>::read(here),
    }
}

/// This CPU's own count of any event, checked against the counter's pace.
#[cold]
#[inline(never)]
pub(crate) fn read_carefully(here: &PreemptOff, which: Which) -> u64 {
    counter::read_carefully(&Local::new(here, which))
}
