// SPDX-License-Identifier: GPL-2.0

//! The read paths of the clocks that count. `KIND` is a [`Kind`], as a number.

use super::raw::{Cpu, Kind, Local, Which};
use crate::pmuclock_core::counter::{self, Further as _};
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
    /// As [`TraceClock::read_quickly`], together with the counts of the first `N` further events.
    #[inline(always)]
    pub(crate) fn read_with_further<const N: usize>(area: Area<'_>) -> Option<(u64, [u64; N])> {
        let kind = Kind::ALL[KIND];
        let (began, mut counts) = (kind.within(area).begin_quickly(), [0; N]);
        // The compiler would not unroll a loop over these.
        macro_rules! read {
            ($($n:literal)+) => {$(
                if let Some(count) = counts.get_mut($n) {
                    let local = Local::<{ Cpu::further_at($n) }>::within(area, Which::Further(kind, $n));
                    *count = local.glance()?;
                }
            )+};
        }
        read!(0 1 2 3);
        let (local, cpu) = Local::with_cpu(area, kind);
        let count = counter::finish_quickly(&local, began)?;
        Some((count.wrapping_add(cpu.offset().get()), counts))
    }
}

impl<const KIND: usize> TraceClock for Ordered<KIND> {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        Self::read_with_further::<0>(Area::new(here)).map(|(stamp, [])| stamp)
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

/// This CPU's count of a further event, or `None` if that has lost its counter.
#[cold]
#[inline(never)]
pub(crate) fn read_further(here: &PreemptOff, which: Which) -> Option<u64> {
    let count = counter::read_further(&Local::new(here, which));
    Local::new(here, which).has_counter().then_some(count)
}
