// SPDX-License-Identifier: GPL-2.0

//! Further events, counted beside a clock for `pmuclock record --count`.
//! Documentation/count-rings.md specifies the interface, and [`counts`] has the layout.
//!
//! A trace buffer that asks for it gets a form of the clock whose every read also reads those
//! counters, and writes all the values to its CPU's ring. Other users of the clock pay nothing.

mod raw;

use crate::clocks::{Hooks, Use, User};
use crate::pmu::{self, counters, Kind, Ordered, Which, CYCLES, INSTRUCTIONS};
use crate::pmuclock_core::clocks::ClockId;
use crate::pmuclock_core::counts::{self, Request, MAX_EVENTS};
use crate::sys::cpu::{Area, PreemptOff};
use crate::sys::procfs::{Dir, File};
use crate::sys::trace_clock::{Entry, TraceClock};
use core::marker::PhantomData;
use core::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use kernel::prelude::*;
use kernel::sync::Arc;
use raw::{Place, Rings};

/// The clock of `KIND`, with `N` further events. Each is a function of its own, with no loop in it.
struct Counted<const KIND: usize, const N: usize>;

impl<const KIND: usize, const N: usize> TraceClock for Counted<KIND, N> {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        let area = Area::new(here);
        let place = Place::<N>::next(area)?;
        let (stamp, counts) = Ordered::<KIND>::read_with_further(area)?;
        place.fill(stamp, counts).then_some(stamp)
    }

    /// A stamp gets no record if the ring is full, or if an event has lost its counter. The
    /// recorder then knows that its counts are missing.
    #[cold]
    #[inline(never)]
    fn read_carefully(here: &PreemptOff) -> u64 {
        loop {
            let place = Place::<N>::next_or_first(here);
            let stamp = Ordered::<KIND>::read_carefully(here);
            let Some(place) = place.filter(|_| stamp != 0) else {
                return stamp;
            };
            let mut counts = [0; N];
            for (count, which) in counts.iter_mut().zip(Which::further(Kind::ALL[KIND])) {
                match pmu::read_further(here, which) {
                    Some(now) => *count = now,
                    None => return stamp,
                }
            }
            // Those reads lie far apart, which would move counts from one stretch to the next. They
            // have prepared a quick one, unless perf is at work.
            if let Some(stamp) = Self::read_quickly(here) {
                return stamp;
            } else if place.fill(stamp, counts) {
                return stamp;
            }
        }
    }
}

const fn entries<const KIND: usize>() -> [Entry; MAX_EVENTS] {
    [
        Entry::of::<Counted<KIND, 1>>(),
        Entry::of::<Counted<KIND, 2>>(),
        Entry::of::<Counted<KIND, 3>>(),
        Entry::of::<Counted<KIND, 4>>(),
    ]
}

static ENTRIES: [[Entry; MAX_EVENTS]; Kind::ALL.len()] =
    [entries::<CYCLES>(), entries::<INSTRUCTIONS>()];

/// The clock that `name` asks for with counts, such as `pmu_cycles+counts`, if a recorder has set
/// that up. The number is for [`entry`].
pub(crate) fn named(name: &[u8]) -> Option<(ClockId, usize)> {
    let clock = ClockId::named(name.strip_suffix(counts::SUFFIX.as_bytes())?)?;
    let (_, events) = raw::open_rings().filter(|open| open.0 == clock)?;
    Some((clock, Kind::of(clock)? as usize * MAX_EVENTS + events - 1))
}

/// The read that [`named`] stands for. It goes on giving stamps after the recorder has gone.
pub(crate) fn entry(number: usize) -> Option<&'static Entry> {
    ENTRIES.as_flattened().get(number)
}

/// Makes `/proc/pmuclock/counts`.
pub(crate) fn create_file<H: Hooks>(dir: Arc<Dir>) -> Result<File> {
    raw::create_file::<Session<H>>(dir, c"counts")
}

/// Whether a recorder has further counters, which only one may.
static TAKEN: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_in_use() -> bool {
    TAKEN.load(Acquire)
}

/// A clock's further counters, for as long as one recorder has them.
struct Further(Kind);

impl Further {
    fn take(kind: Kind) -> Result<Self> {
        match TAKEN.swap(true, Acquire) {
            true => Err(EBUSY),
            false => Ok(Self(kind)),
        }
    }
}

impl Drop for Further {
    fn drop(&mut self) {
        counters::release(&Which::further(self.0));
        TAKEN.store(false, Release);
    }
}

/// What an open of the file has set up. It is taken down from the top.
struct Session<H> {
    rings: Rings,
    _further: Further,
    _clock: Use,
    _hooks: PhantomData<fn() -> H>,
}

impl<H: Hooks> raw::Session for Session<H> {
    fn start(request: &Request) -> Result<Self> {
        let kind = Kind::of(request.clock()).ok_or(EINVAL)?;
        let further = Further::take(kind)?;
        // The clock gets its own counter first, so that the further events cannot crowd it out.
        let clock = Use::admit(User::Counts, request.clock()).ok_or(ENODEV)?;
        H::update()?;
        counters::check(Which::Clock(kind))?;
        for (which, event) in Which::further(kind).into_iter().zip(request.events()) {
            counters::acquire(which, event);
            counters::check(which)?;
        }
        Ok(Self {
            rings: Rings::open(request)?,
            _further: further,
            _clock: clock,
            _hooks: PhantomData,
        })
    }

    fn rings(&self) -> &Rings {
        &self.rings
    }
}
