// SPDX-License-Identifier: GPL-2.0

//! The read paths of `pmu_cycles_raw` and `pmu_cycles`.

use super::raw::{Local, CPUS};
use crate::pmuclock_core::counter;
use crate::pmuclock_core::order::Cpu as _;
use crate::sys::cpu::PreemptOff;
use crate::sys::trace_clock::TraceClock;

/// This CPU's own count.
pub(crate) struct Raw;

impl TraceClock for Raw {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        counter::read_quickly(&Local::new(here))
    }

    #[cold]
    #[inline(never)]
    fn read_carefully(here: &PreemptOff) -> u64 {
        counter::read_carefully(&Local::new(here))
    }
}

/// This CPU's count plus its offset. No step can come between the two, since a step never
/// interrupts a read.
pub(crate) struct Ordered;

impl TraceClock for Ordered {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        let local = Local::new(here);
        Some(counter::read_quickly(&local)?.wrapping_add(local.cpu().offset().get()))
    }

    #[cold]
    #[inline(never)]
    fn read_carefully(here: &PreemptOff) -> u64 {
        Raw::read_carefully(here).wrapping_add(CPUS.here(here).offset().get())
    }
}
