// SPDX-License-Identifier: GPL-2.0

//! The counters of `record --count`, and the rings in which the module leaves their counts.
//! Documentation/count-rings.md specifies that interface.

mod names;

use super::{lock, Args};
use crate::sysroot;
use anyhow::{anyhow, bail, ensure, Context, Result};
use nix::{
    errno::Errno,
    sys::mman::{mmap, munmap, MapFlags, ProtFlags},
};
use pmuclock_core::counts::{Event, Reader, Request, IOCTL_START, MAX_BYTES};
use pmuclock_formats::{sync::Timebase, tracedat::counts::Reading};
use std::{
    ffi::c_void,
    fs::File,
    iter,
    num::NonZeroUsize,
    os::fd::AsRawFd,
    ptr::NonNull,
    slice,
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        Mutex,
    },
};

const FILE: &str = "/proc/pmuclock/counts";
/// A ring has a record for every so many bytes of the trace buffer. No traced call's event is
/// smaller, so the ring is not the first to fill.
const SMALLEST_EVENT: usize = 24;
const RING_UNIT: usize = 64 << 10;

/// The events to count, each with its name in a report.
pub type Wanted = Vec<(String, Event)>;

/// Checks `--count` and looks its events up, before anything is changed.
pub fn wanted(args: &Args) -> Result<Wanted> {
    if args.count.is_empty() {
        return Ok(Vec::new());
    }
    ensure!(
        args.traces_functions(),
        "--count charges events to calls, and none are traced: add --graph FUNCTION"
    );
    ensure!(
        args.clock.has_steps(),
        "--count cannot follow calls on {}: use --clock pmu_cycles or pmu_instructions",
        args.clock
    );
    names::resolve(&args.count, args.clock.unit())
}

/// The counters run for as long as this exists. The default counts nothing.
///
/// # Invariants
///
/// `readers` borrow from `mapping`, which holds its address and size. They never leave this type.
#[derive(Default)]
pub struct Counters {
    pub names: Vec<String>,
    readers: Vec<Mutex<Reader<'static>>>,
    mapping: Option<(NonNull<c_void>, usize)>,
    /// How many records a ring holds.
    capacity: usize,
    overflowed: AtomicBool,
}

// SAFETY: The pointer in `mapping` is used only by `drop`.
unsafe impl Sync for Counters {}

impl Counters {
    /// `buffer_kb` is the size of the trace buffer on each of so many `cpus`.
    pub fn start(wanted: &Wanted, clock: Timebase, buffer_kb: usize, cpus: usize) -> Result<Self> {
        let (Timebase::Module(clock), false) = (clock, wanted.is_empty()) else {
            return Ok(Self::default());
        };
        let (names, events): (Vec<_>, Vec<_>) = wanted.iter().cloned().unzip();
        let record = size_of::<u64>() * (1 + events.len());
        let units = ((buffer_kb << 10) / SMALLEST_EVENT * record).div_ceil(RING_UNIT);
        let ring = RING_UNIT * units.min(MAX_BYTES / RING_UNIT / cpus.max(1)).max(1);
        let request = Request::new(clock, ring, &events).context("these cannot be counted")?;

        let mut options = File::options();
        let file = options.read(true).write(true).open(sysroot::path(FILE));
        let file = file.with_context(|| {
            format!("cannot open {FILE}: run as root, with the module of this release")
        })?;
        let words = request.to_words();
        // SAFETY: The module reads a whole request from `words`, which outlives the call.
        let rings = unsafe { libc::ioctl(file.as_raw_fd(), IOCTL_START as _, words.as_ptr()) };
        let rings = Errno::result(rings).map_err(explain);
        let rings = rings.with_context(|| format!("cannot count {}", names.join(", ")))? as usize;

        let size = NonZeroUsize::new(rings * ring).context("the module made no rings")?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: The kernel chooses the address, so no other mapping is replaced.
        let base = unsafe { mmap(None, size, access, MapFlags::MAP_SHARED, &file, 0) };
        let base = base.context("cannot map the counts: use a smaller --buffer-kb")?;
        // SAFETY: The mapping is aligned and of this size, and by the invariant it outlives the
        // readers. The module's writes to it are atomic too.
        let all =
            unsafe { slice::from_raw_parts(base.cast::<AtomicU64>().as_ptr(), size.get() / 8) };
        let readers = (0..rings).map_while(|cpu| Reader::new(&request, all, cpu));
        Ok(Self {
            names,
            readers: readers.map(Mutex::new).collect(),
            mapping: Some((base, size.get())),
            capacity: ring / record,
            overflowed: false.into(),
        })
    }

    /// Empties a CPU's ring, and gives what was in it in order of stamp. Call it after reading the
    /// CPU's events, so that it has the counts of them all.
    pub fn take(&self, cpu: u32) -> Vec<Reading> {
        let Some(mut reader) = self.readers.get(cpu as usize).map(lock) else {
            return Vec::new();
        };
        let mut readings = Vec::from_iter(iter::from_fn(|| reader.take()).take(self.capacity));
        self.overflowed
            .fetch_or(readings.len() == self.capacity, Relaxed);
        // A read of the clock may be overtaken by one in an interrupt.
        readings.sort_by_key(|reading| reading.0);
        readings
    }

    /// Throws away what the rings hold.
    pub fn empty(&self) {
        (0..self.readers.len() as u32).for_each(|cpu| drop(self.take(cpu)));
        self.overflowed.store(false, Relaxed);
    }

    /// Whether a ring has been full since they were emptied.
    pub fn overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }

    /// Fails unless the tracer's cost is known in each event. It is, in so many of them.
    pub fn check_measured(&self, measured: usize) -> Result<()> {
        if measured < self.names.len() {
            bail!(
                "the tracer's cost in these events could not be measured, since their counters \
                 did not run: see `pmuclock status`, or count fewer"
            );
        }
        Ok(())
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        self.readers.clear();
        if let Some((base, size)) = self.mapping {
            // SAFETY: By the invariant, only the readers used the mapping.
            let _ = unsafe { munmap(base, size) };
        }
    }
}

fn explain(error: Errno) -> anyhow::Error {
    anyhow!(match error {
        Errno::ENOSPC => {
            "a CPU has too few free counters, and sharing them would make the counts estimates: \
             count fewer events, or stop what else uses counters, such as perf or kernel.nmi_watchdog"
        }
        Errno::ENOENT | Errno::EINVAL | Errno::EOPNOTSUPP => {
            "not every CPU has a hardware counter for each of them: see `perf list hw cache pmu`"
        }
        Errno::EBUSY => "another recording is counting events: wait for it to end",
        Errno::E2BIG | Errno::ENOMEM => "there is too little memory: use a smaller --buffer-kb",
        _ => return anyhow!("{error}: see `pmuclock status`"),
    })
}
