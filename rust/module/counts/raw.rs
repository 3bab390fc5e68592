// SPDX-License-Identifier: GPL-2.0

//! The rings that clock reads write to, and the file through which a recorder maps them.
//!
//! The recorder can write anything to a ring, so nothing in it is trusted. Where the next record
//! goes is kept in per-CPU variables.

#![allow(unsafe_code)]

use crate::pmu::Kind;
use crate::pmuclock_core::clocks::ClockId;
use crate::pmuclock_core::counts::{Request, IOCTL_START, MAX_BYTES, MAX_EVENTS, REQUEST_WORDS};
use crate::sys::arch::replace_local;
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
const FORMS: usize = Kind::ALL.len() * MAX_EVENTS;

/// A number for each pair of a clock and a number of events.
#[derive(Clone, Copy)]
pub(super) struct Form(pub(super) usize);

impl Form {
    pub(super) const fn of(kind: usize, events: usize) -> Self {
        Self(kind * MAX_EVENTS + events - 1)
    }
}

/// The addresses of one CPU's ring. A trace buffer may keep one form of the read after its recorder
/// has gone, so each form has an `end` of its own, and only that of the present one is not zero.
///
/// # Invariants
///
/// While a form's `end` is not zero, and until every [`PreemptOff`] that saw it so is gone, the
/// memory from `first` to `end` is a whole number of that form's records in a [`UserMemory`], and
/// `next` is the start of one of them or `end`.
struct Ring {
    next: AtomicU64,
    end: [AtomicU64; FORMS],
    first: AtomicU64,
}

per_cpu! {
    static RING: Ring = Ring {
        next: AtomicU64::new(0),
        end: [const { AtomicU64::new(0) }; FORMS],
        first: AtomicU64::new(0),
    };
}

/// A record that was this CPU's next, and free.
///
/// # Invariants
///
/// `address` is the start of a record of `1 + N` words in `ring`, which is the running CPU's.
pub(super) struct Place<'a, const KIND: usize, const N: usize> {
    ring: &'a Ring,
    address: u64,
}

impl<'a, const KIND: usize, const N: usize> Place<'a, KIND, N> {
    #[inline(always)]
    fn end(ring: &Ring) -> u64 {
        ring.end[const { Form::of(KIND, N).0 }].load(Relaxed)
    }

    /// Gives `None` if there is no ring, or it is full, or its end has been reached.
    #[inline(always)]
    pub(super) fn next(area: Area<'a>) -> Option<Self> {
        let ring = RING.within(area);
        let address = ring.next.load(Relaxed);
        if address >= Self::end(ring) {
            return None;
        }
        // INVARIANT: By that of `Ring`. `Rings::open` set `next` a grace period before `end`.
        let this = Self { ring, address };
        (this.word(0).load(Acquire) == 0).then_some(this)
    }

    /// As [`Self::next`], but it goes round from the ring's end to its start.
    #[inline(always)]
    pub(super) fn next_or_first(here: &'a PreemptOff) -> Option<Self> {
        let ring = RING.here(here);
        let end = Self::end(ring);
        loop {
            let next = ring.next.load(Relaxed);
            if end == 0 {
                return None;
            } else if next == end {
                replace_local(&ring.next, end, ring.first.load(Relaxed));
            } else if let Some(place) = Self::next(Area::new(here)) {
                return Some(place);
            } else if ring.next.load(Relaxed) == next {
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
        if !replace_local(&self.ring.next, self.address, after) {
            return false;
        }
        for (index, count) in (1..).zip(counts) {
            self.word(index).store(count, Relaxed);
        }
        self.word(0).store(stamp, Release);
        true
    }
}

/// The clock and the form of the rings that exist, as `1 + clock * FORMS + form`, or zero.
static OPEN: AtomicUsize = AtomicUsize::new(0);

pub(super) fn open_form() -> Option<(ClockId, Form)> {
    let open = OPEN.load(Relaxed).checked_sub(1)?;
    Some((ClockId::from_minor(open / FORMS)?, Form(open % FORMS)))
}

/// The memory of every CPU's ring.
///
/// # Invariants
///
/// At most one exists, and it has set [`OPEN`].
pub(super) struct Rings(UserMemory);

impl Rings {
    /// Has the reads of this form write to new rings. `form` must be the request's.
    pub(super) fn open(request: &Request, form: Form) -> Result<Self> {
        let total = request.ring_bytes() * kernel::cpu::nr_cpu_ids() as usize;
        if form.0 >= FORMS || form.0 % MAX_EVENTS + 1 != request.events().len() {
            return Err(EINVAL);
        } else if total > MAX_BYTES {
            return Err(ENOMEM);
        }
        let memory = UserMemory::zeroed(total)?;
        let open = 1 + request.clock() as usize * FORMS + form.0;
        let claimed = OPEN.compare_exchange(0, open, Acquire, Relaxed);
        claimed.map_err(|_| EBUSY)?;

        let start = memory.as_slice::<AtomicU64>().as_ptr().expose_provenance();
        let first = |cpu: CpuId| (start + cpu.number() as usize * request.ring_bytes()) as u64;
        for cpu in CpuId::all() {
            RING.on(cpu).first.store(first(cpu), Relaxed);
            RING.on(cpu).next.store(first(cpu), Relaxed);
        }
        // INVARIANT: After this, no read can pair an earlier ring's `next` with the new `end`.
        wait_for_reads();
        for cpu in CpuId::all() {
            let end = first(cpu) + request.ring_words() as u64 * WORD;
            RING.on(cpu).end[form.0].store(end, Relaxed);
        }
        Ok(Self(memory))
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        for end in CpuId::all().flat_map(|cpu| &RING.on(cpu).end) {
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
