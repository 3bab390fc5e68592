// SPDX-License-Identifier: GPL-2.0

//! The rings that clock reads write to, and the file through which a recorder maps them.
//!
//! The recorder can write anything to a ring, so nothing in it is trusted. Where the next record
//! goes is kept in per-CPU variables.

#![allow(unsafe_code)]

use crate::pmuclock_core::clocks::ClockId;
use crate::pmuclock_core::counts::{Request, IOCTL_START, MAX_BYTES, MAX_EVENTS, REQUEST_WORDS};
use crate::sys::arch::{below_second, is_zero, replace_local};
use crate::sys::cpu::{per_cpu, Area, CpuId, PreemptOff};
use crate::sys::mapped_file::{self, Mapped};
use crate::sys::procfs::{Dir, File};
use crate::sys::vmalloc::UserMemory;
use crate::sys::{bindings, rcu};
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::{
    compiler_fence, AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;

const WORD: u64 = size_of::<u64>() as u64;

per_cpu! {
    /// The addresses of the next record of a CPU's ring, and of its end. A trace buffer may keep its read
    /// after its recorder has gone, so there is a pair for each number of events, and only the present
    /// number's has an end. A read of another clock finds no counters, and so writes nothing.
    ///
    /// # Invariants
    ///
    /// While a pair's end is not zero, and until every [`PreemptOff`] that saw it so is gone, the memory
    /// from [`FIRST`] to that end is a whole number of records of that many events in a [`UserMemory`],
    /// and the pair's next is the start of one of them or the end.
    static NEXT_AND_END: [[AtomicU64; 2]; MAX_EVENTS] =
        [const { [AtomicU64::new(0), AtomicU64::new(0)] }; MAX_EVENTS];
}
per_cpu! {
    static FIRST: AtomicU64 = AtomicU64::new(0);
}

/// A record that was this CPU's next, and free.
///
/// # Invariants
///
/// `address` is the start of a record of `1 + N` words in the running CPU's ring.
pub(super) struct Place<'a, const N: usize> {
    area: Area<'a>,
    address: u64,
}

impl<'a, const N: usize> Place<'a, N> {
    #[inline(always)]
    fn pair(area: Area<'a>) -> &'a [AtomicU64; 2] {
        &NEXT_AND_END.within(area)[const { N - 1 }]
    }

    /// Gives `None` if there is no ring, or it is full, or its end has been reached.
    #[inline(always)]
    pub(super) fn next(area: Area<'a>) -> Option<Self> {
        // INVARIANT: By that of the pairs. `Rings::open` set the next a grace period before the end.
        let address = below_second(Self::pair(area))?;
        let this = Self { area, address };
        is_zero(this.word(0)).then_some(this)
    }

    /// As [`Self::next`], but it goes round from the ring's end to its start.
    #[inline(always)]
    pub(super) fn next_or_first(here: &'a PreemptOff) -> Option<Self> {
        let [next, end] = Self::pair(Area::new(here));
        let end = end.load(Relaxed);
        loop {
            let address = next.load(Relaxed);
            if end == 0 {
                return None;
            } else if address == end {
                replace_local(next, end, FIRST.here(here).load(Relaxed));
            } else if let Some(place) = Self::next(Area::new(here)) {
                return Some(place);
            } else if next.load(Relaxed) == address {
                // No interrupt has moved on meanwhile, so the ring is full or closed.
                return None;
            }
        }
    }

    /// `index` is at most `N` at every call.
    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        let record = ptr::with_exposed_provenance::<AtomicU64>(self.address as usize);
        // SAFETY: By the invariant, and such memory is only ever used through atomics.
        unsafe { &*record.add(index.min(N)) }
    }

    /// Writes the record, unless an interrupt has taken its place since it was found. So the values
    /// that were read in between are later than those of the record before.
    #[inline(always)]
    pub(super) fn fill(self, stamp: u64, counts: [u64; N]) -> bool {
        let after = self.address.wrapping_add(const { (1 + N as u64) * WORD });
        compiler_fence(SeqCst);
        if !replace_local(&Self::pair(self.area)[0], self.address, after) {
            return false;
        }
        for (index, count) in (1..).zip(counts) {
            self.word(index).store(count, Relaxed);
        }
        self.word(0).store(stamp, Release);
        true
    }
}

/// The rings that exist, as `clock * MAX_EVENTS + events`, or zero.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// The clock and the number of events of the rings that exist.
pub(super) fn open_rings() -> Option<(ClockId, usize)> {
    let open = OPEN.load(Relaxed).checked_sub(1)?;
    Some((
        ClockId::from_minor(open / MAX_EVENTS)?,
        open % MAX_EVENTS + 1,
    ))
}

/// The memory of every CPU's ring.
///
/// # Invariants
///
/// At most one exists, and it has set [`OPEN`].
pub(super) struct Rings(UserMemory);

impl Rings {
    /// Has the reads with the request's number of events write to new rings.
    pub(super) fn open(request: &Request) -> Result<Self> {
        let total = request.ring_bytes() * kernel::cpu::nr_cpu_ids() as usize;
        let events = request.events().len();
        if total > MAX_BYTES {
            return Err(ENOMEM);
        }
        let memory = UserMemory::zeroed(total)?;
        let open = request.clock() as usize * MAX_EVENTS + events;
        let claimed = OPEN.compare_exchange(0, open, Acquire, Relaxed);
        claimed.map_err(|_| EBUSY)?;

        let start = memory.as_slice::<AtomicU64>().as_ptr().expose_provenance();
        let first = |cpu: CpuId| (start + cpu.number() as usize * request.ring_bytes()) as u64;
        let pair = |cpu| &NEXT_AND_END.on(cpu)[events - 1];
        for cpu in CpuId::all() {
            FIRST.on(cpu).store(first(cpu), Relaxed);
            pair(cpu)[0].store(first(cpu), Relaxed);
        }
        // INVARIANT: After this, no read can pair an earlier ring's next with the new end.
        wait_for_reads();
        for cpu in CpuId::all() {
            let end = first(cpu) + request.ring_words() as u64 * WORD;
            pair(cpu)[1].store(end, Relaxed);
        }
        Ok(Self(memory))
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        for [_, end] in CpuId::all().flat_map(|cpu| NEXT_AND_END.on(cpu)) {
            end.store(0, Relaxed);
        }
        // INVARIANT: The memory is freed after this.
        wait_for_reads();
        OPEN.store(0, Release);
    }
}

fn wait_for_reads() {
    rcu::synchronize();
    rcu::synchronize_idle();
}

/// What a request sets up. It is dropped once its file is closed and unmapped.
pub(super) trait Session: Send + Sync + Sized {
    /// It may sleep.
    fn start(request: &Request) -> Result<Self>;
    fn rings(&self) -> &Rings;
}

struct Open<S>(S);

impl<S: Session> Mapped for Open<S> {
    const REQUEST: u32 = IOCTL_START;

    unsafe fn new(_: *mut bindings::file, argument: usize) -> Result<(Self, c_long)> {
        let mut bytes = [[0; WORD as usize]; REQUEST_WORDS];
        let source = UserSlice::new(UserPtr::from_addr(argument), size_of_val(&bytes));
        source.reader().read_slice(bytes.as_flattened_mut())?;
        let request = Request::from_words(&bytes.map(u64::from_ne_bytes)).ok_or(EINVAL)?;
        let rings = kernel::cpu::nr_cpu_ids() as c_long;
        Ok((Self(S::start(&request)?), rings))
    }

    unsafe fn map(&self, vma: *mut bindings::vm_area_struct) -> Result {
        // SAFETY: By the caller's promise, the area is being set up.
        unsafe { self.0.rings().0.map(vma, (*vma).vm_pgoff) }
    }
}

/// Makes a file that only root may open.
pub(super) fn create_file<S: Session>(dir: Arc<Dir>, name: &CStr) -> Result<File> {
    mapped_file::create::<Open<S>>(dir, name, 0o600)
}
