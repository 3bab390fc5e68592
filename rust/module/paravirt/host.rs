// SPDX-License-Identifier: GPL-2.0

//! The host's end: `/proc/pmuclock/vm`, and finding a vCPU's page as it enters its guest.
//!
//! Nothing is hooked while the file is not open, so a host with no VM opted in pays nothing.

use super::timeline::Timeline;
use super::vm::Vm;
use crate::pmuclock_core::page;
use crate::sys::cpu::Pinned;
use crate::sys::global::{Global, Lock};
use crate::sys::kvm::{Hook, Kvm, Vcpu};
use crate::sys::mapped_file::{Open, Shared};
use crate::sys::notifier::Registration;
use crate::sys::rcu::RcuCell;
use crate::sys::{random, timekeeper};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;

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
/// Held to change either.
static MAPPING: Global<()> = Global::new(Lock::Mappings, ());

/// The bucket at `distance` from that of an address space.
#[inline(always)]
fn bucket(mm: usize, distance: usize) -> usize {
    const GOLDEN_RATIO: usize = 0x61c8_8646_80b5_83eb;
    (mm.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - BUCKET_BITS)).wrapping_add(distance) % BUCKETS
}

#[inline(always)]
fn pages_of(mm: usize, here: &Pinned) -> impl Iterator<Item = &Vm> {
    let near = (0..REACH.load(Relaxed)).filter_map(move |n| VMS[bucket(mm, n)].get(here));
    near.filter(move |vm| vm.mm() == mm)
}

struct Host {
    opens: usize,
    /// The timeline is followed before the first vCPU can ask for it.
    hooks: Option<(Hook, Registration)>,
}

static HOST: Global<Host> = Global::new(
    Lock::Host,
    Host {
        opens: 0,
        hooks: None,
    },
);

impl Kvm for Host {
    #[inline(always)]
    fn entering(here: &Pinned, vcpu: &Vcpu) {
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
        Some(_) if Timeline::get().1.is_none() => "other-clocksource",
        Some(_) => "serving",
    };
    (host.opens, word)
}

/// One open of the file, which can be mapped once.
pub(crate) struct VmPage {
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
        let _mapping = MAPPING.lock();
        let mm = shared.mm();
        if self.bucket.load(Relaxed) != UNMAPPED {
            return Err(EBUSY);
        }
        if Pinned::with(|here| pages_of(mm, here).count()) == MAX_PAGES_PER_PROCESS {
            return Err(ENOSPC);
        }
        let vm = KBox::new(Vm::new(shared, epoch())?, GFP_KERNEL)?;
        let distance = (0..BUCKETS)
            .find(|&n| VMS[bucket(mm, n)].is_empty())
            .ok_or(ENOSPC)?;
        REACH.fetch_max(distance + 1, Relaxed);
        VMS[bucket(mm, distance)].set(Some(vm));
        self.bucket.store(bucket(mm, distance), Relaxed);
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
