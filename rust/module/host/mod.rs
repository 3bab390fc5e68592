// SPDX-License-Identifier: GPL-2.0

//! Giving KVM guests this machine's time. A VMM maps a page from `/proc/pmuclock/vm`, and each
//! vCPU's slot in it is brought up to date as that vCPU enters its guest.
//!
//! Nothing is hooked while the file is not open, so a host with no VM opted in pays nothing.

mod raw;
mod timeline;
mod vm;

use crate::pmuclock_core::page;
use crate::sys::cpu::PreemptOff;
use crate::sys::mutex::Mutex;
use crate::sys::notifier::Registration;
use crate::sys::procfs::{Dir, File};
use crate::sys::random;
use crate::sys::rcu::RcuCell;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::Arc;
use raw::file::{self, Open, Shared};
use raw::kvm::{Hook, Kvm, Vcpu};
use raw::timekeeper;
use timeline::{Timeline, TIMELINE};
use vm::Vm;

/// How often the file can be open at once.
pub(crate) const MAX_PAGES: usize = 512;
/// How many pages one process can map. Each of them is written at each change.
const MAX_PAGES_PER_PROCESS: usize = 4;

const BUCKET_BITS: u32 = 12;
const BUCKETS: usize = 1 << BUCKET_BITS;
const UNMAPPED: usize = usize::MAX;

/// The mapped pages, hashed by address space. Each is within [`REACH`] of its bucket.
static VMS: [RcuCell<Vm>; BUCKETS] = [const { RcuCell::new() }; BUCKETS];
static REACH: AtomicUsize = AtomicUsize::new(0);
/// The right to add a page. The hook reads both without a lock.
static TABLE: Mutex<Table> = Mutex::new(c"pmuclock_vms", Table);

struct Table;

impl Table {
    /// Returns the page's bucket.
    fn insert(&mut self, shared: Shared) -> Result<usize> {
        let mm = shared.mm();
        if PreemptOff::with(|here| pages_of(mm, here).count()) == MAX_PAGES_PER_PROCESS {
            return Err(ENOSPC);
        }
        let vm = KBox::new(Vm::new(shared, epoch())?, GFP_KERNEL)?;
        let distance = (0..BUCKETS).find(|&n| VMS[bucket(mm, n)].is_empty());
        let distance = distance.ok_or(ENOSPC)?;
        REACH.fetch_max(distance + 1, Relaxed);
        VMS[bucket(mm, distance)].set(Some(vm));
        Ok(bucket(mm, distance))
    }
}

/// The bucket at `distance` from that of an address space.
#[inline(always)]
fn bucket(mm: usize, distance: usize) -> usize {
    const GOLDEN_RATIO: usize = 0x61c8_8646_80b5_83eb;
    (mm.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - BUCKET_BITS)).wrapping_add(distance) % BUCKETS
}

#[inline(always)]
fn pages_of(mm: usize, here: &PreemptOff) -> impl Iterator<Item = &Vm> {
    let near = (0..REACH.load(Relaxed)).filter_map(move |n| VMS[bucket(mm, n)].get(here));
    near.filter(move |vm| vm.mm() == mm)
}

struct Host {
    opens: usize,
    /// The timeline is followed before the first vCPU can ask for it.
    hooks: Option<(Hook, Registration)>,
}

static HOST: Mutex<Host> = Mutex::new(
    c"pmuclock_host",
    Host {
        opens: 0,
        hooks: None,
    },
);

impl Kvm for Host {
    #[inline(always)]
    fn entering(here: &PreemptOff, vcpu: &Vcpu) {
        for vm in pages_of(vcpu.mm(), here) {
            vm.entering(vcpu);
        }
    }
}

/// Names this host's timeline, until the module is unloaded. It gives nothing else away.
pub(crate) fn epoch() -> u64 {
    static EPOCH: AtomicU64 = AtomicU64::new(0);
    if EPOCH.load(Relaxed) == 0 {
        let _ = EPOCH.compare_exchange(0, random::u64().max(1), Relaxed, Relaxed);
    }
    EPOCH.load(Relaxed)
}

/// How often the file is open, and the word that the status gives.
pub(crate) fn state() -> (usize, &'static str) {
    let host = HOST.lock();
    let word = match &host.hooks {
        None => "idle",
        Some((hook, _)) if !hook.is_attached() => "no-kvm",
        Some(_) if TIMELINE.get().1.is_none() => "other-clocksource",
        Some(_) => "serving",
    };
    (host.opens, word)
}

pub(crate) fn create_file(dir: Arc<Dir>) -> Result<File> {
    file::create::<VmPage>(dir, c"vm")
}

/// One open of the file, which can be mapped once.
struct VmPage {
    bucket: AtomicUsize,
}

impl Open for VmPage {
    const MAX_BYTES: usize = page::MAX_BYTES;

    fn open() -> Result<Self> {
        let mut host = HOST.lock();
        if host.opens == MAX_PAGES {
            return Err(ENOSPC);
        }
        if host.hooks.is_none() {
            let timeline = timekeeper::register::<Timeline>()?;
            host.hooks = Some((Hook::new::<Host>()?, timeline));
        }
        host.opens += 1;
        Ok(Self {
            bucket: AtomicUsize::new(UNMAPPED),
        })
    }

    fn mapped(&self, shared: Shared) -> Result {
        let mut table = TABLE.lock();
        if self.bucket.load(Relaxed) != UNMAPPED {
            return Err(EBUSY);
        }
        self.bucket.store(table.insert(shared)?, Relaxed);
        Ok(())
    }
}

impl Drop for VmPage {
    fn drop(&mut self) {
        if let Some(cell) = VMS.get(*self.bucket.get_mut()) {
            cell.set(None);
        }
        let mut host = HOST.lock();
        host.opens -= 1;
        if host.opens == 0 {
            host.hooks = None;
            REACH.store(0, Relaxed);
        }
    }
}
