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
use crate::sys::rcu_table::RcuTable;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::Arc;
use raw::file::{self, Open, Shared};
use raw::kvm::{Hook, Kvm, Vcpu};
use raw::timekeeper;
use timeline::{Timeline, TIMELINE};
use vm::Vm;

/// How many opens of the file can exist at once.
pub(crate) const MAX_PAGES: usize = 512;
/// How many pages one process can map. A vCPU's entry may have to write every one of them.
const MAX_PAGES_PER_PROCESS: usize = 4;

/// Values of [`VmPage::place`] before the page is mapped, and while that is under way.
const UNMAPPED: usize = usize::MAX;
const MAPPING: usize = usize::MAX - 1;

/// The mapped pages, by address space.
static VMS: RcuTable<Vm> = RcuTable::new();

/// Adds a page and returns its place. The caller's `mmap_lock` keeps its process from adding two
/// at once, and so from passing the limit.
fn insert(shared: Shared) -> Result<usize> {
    let mm = shared.mm();
    if PreemptOff::with(|here| VMS.get(mm, here).count()) >= MAX_PAGES_PER_PROCESS {
        return Err(ENOSPC);
    }
    VMS.insert(Vm::new(shared, epoch())?)
}

struct Host {
    opens: usize,
    /// The hook on KVM, and the timekeeper's notifier, which is registered first so that the host's
    /// time is known before any vCPU enters.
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
    fn is_stale(here: &PreemptOff, vcpu: &Vcpu) -> bool {
        VMS.get(vcpu.mm, here).any(|vm| vm.is_stale(vcpu))
    }

    fn update(here: &PreemptOff, vcpu: &Vcpu) {
        let is_trapped = vcpu.is_counter_trapped();
        if is_trapped {
            TRAPS_COUNTERS.store(true, Relaxed);
        }
        VMS.get(vcpu.mm, here)
            .for_each(|vm| vm.update(vcpu, is_trapped));
    }
}

static TRAPS_COUNTERS: AtomicBool = AtomicBool::new(false);

/// Whether KVM has been seen to emulate the counter of a guest that has a page.
pub(crate) fn traps_counters() -> bool {
    TRAPS_COUNTERS.load(Relaxed)
}

/// A random number that names this host's timeline until the module is unloaded.
pub(crate) fn epoch() -> u64 {
    static EPOCH: AtomicU64 = AtomicU64::new(0);
    if EPOCH.load(Relaxed) == 0 {
        let _ = EPOCH.compare_exchange(0, random::u64().max(1), Relaxed, Relaxed);
    }
    EPOCH.load(Relaxed)
}

/// The number of opens of the file, and the state that the status shows.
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
    place: AtomicUsize,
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
            place: AtomicUsize::new(UNMAPPED),
        })
    }

    fn mapped(&self, shared: Shared) -> Result {
        let claim = (self.place).compare_exchange(UNMAPPED, MAPPING, Relaxed, Relaxed);
        claim.map_err(|_| EBUSY)?;
        let place = insert(shared);
        self.place.store(place.unwrap_or(UNMAPPED), Relaxed);
        place.map(drop)
    }
}

impl Drop for VmPage {
    fn drop(&mut self) {
        VMS.remove(*self.place.get_mut());
        let mut host = HOST.lock();
        host.opens -= 1;
        if host.opens == 0 {
            host.hooks = None;
            VMS.reset();
        }
    }
}
