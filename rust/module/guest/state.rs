// SPDX-License-Identifier: GPL-2.0

//! Checking the host's page from the poller, so that clock reads need not.

use super::problem::Problem;
use super::raw::ivshmem::Device;
use super::raw::{self, Publication};
use super::read::{self, epoch, is_following, KvmHost};
use crate::health::{Fault, Health};
use crate::pmuclock_core::page::{self, Refusal};
use crate::sys::cpu::{self, per_cpu, CpuId, PreemptOff};
use crate::sys::mutex::Mutex;
use crate::sys::trace_clock::TraceClock as _;
use crate::sys::{rcu, time};
use core::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use kernel::prelude::*;
use kernel::sync::Arc;

const UNKNOWN_ID: u64 = u64::MAX;

per_cpu! {
    /// This CPU's hardware id, once it has been asked.
    static ID: AtomicU64 = AtomicU64::new(UNKNOWN_ID);
}

/// A CPU's hardware id, or `None` if it has not been online for us to ask.
fn id_of(cpu: CpuId) -> Option<u64> {
    let id = ID.on(cpu);
    if id.load(Relaxed) == UNKNOWN_ID {
        id.store(cpu.run(cpu::hardware_id).ok()?, Relaxed);
    }
    Some(id.load(Relaxed))
}

static OFFERED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Page {
    device: Option<Arc<Device>>,
    /// The page as reads see it, or why they see none.
    publication: Result<Publication, Problem>,
    suspended: bool,
    /// Tells whether the clock has a user.
    is_in_use: fn() -> bool,
}

static PAGE: Mutex<Page> = Mutex::new(
    c"pmuclock_guest",
    Page {
        device: None,
        publication: Err(Problem::NoPage),
        suspended: false,
        is_in_use: || false,
    },
);

impl Page {
    /// The index of a CPU's slot, if the slot is valid. An idle vCPU's may be out of date.
    pub(crate) fn slot_of(&self, cpu: CpuId) -> Result<usize, Problem> {
        let slots = self.publication.as_ref().map_err(|&why| why)?.slots();
        let id = id_of(cpu).ok_or(Refusal::NoSlot)?;
        let index = read::find(slots, cpu, id).ok_or(Refusal::NoSlot)?;
        let (slot, counter) =
            page::read_slot(&slots[index], time::tick_khz(), time::ordered_ticks)?;
        if let Err(refusal) = read::time_by(&slot.line?, counter) {
            // We read this CPU's counter, which may be far from that one's, so ask it to check.
            let verdict = cpu.run(|here| read::sample(here).map(drop));
            verdict.unwrap_or(Err(refusal))?;
        }
        (slot.epoch == epoch())
            .then_some(index)
            .ok_or(Problem::OtherEpoch)
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.device.is_some()
    }

    /// Whether the host says that each read of the counter is an exit.
    pub(crate) fn is_counter_trapped(&self) -> bool {
        let device = self.device.as_ref().filter(|_| self.publication.is_ok());
        let header = device.and_then(|device| device.blocks().first());
        header.is_some_and(page::is_counter_trapped)
    }

    /// What is wrong as seen from this CPU, whose slot is never out of date.
    fn local_problem(&self) -> Option<Problem> {
        match (&self.publication, PreemptOff::with(read::sample)) {
            (Err(problem), _) => Some(*problem),
            (_, Err(refusal)) => Some(refusal.into()),
            (_, Ok(sample)) => (sample.slot.epoch != epoch()).then_some(Problem::OtherEpoch),
        }
    }

    fn withdraw(&mut self, why: Problem) {
        OFFERED.store(false, Relaxed);
        if self.publication.is_ok() {
            // A last look at the host's time, for the holdover to start from.
            PreemptOff::with(KvmHost::read_carefully);
            PreemptOff::with(read::leave);
        }
        self.publication = Err(why);
    }

    /// Publishes the page while its header is sound.
    fn check_header(&mut self) {
        let Some(device) = self.device.clone().filter(|_| !self.suspended) else {
            return;
        };
        let published = self.publication.as_ref().map(|page| page.slots().len());
        match page::slots(device.blocks()).map(<[_]>::len) {
            Ok(count) if published == Ok(count) => {}
            Ok(count) => {
                self.withdraw(Problem::NoMemory);
                self.publication = Publication::new(&device, count).map_err(|_| Problem::NoMemory);
            }
            Err(refusal) => self.withdraw(refusal.into()),
        }
    }

    /// The host writes a slot only when its vCPU enters the guest. So this makes a CPU leave the
    /// guest and come back if its slot is missing, or is invalid while this CPU's is valid.
    fn refresh_slots(&self) {
        let (Some(device), Ok(_)) = (&self.device, &self.publication) else {
            return;
        };
        let right_here = self.local_problem().is_none();
        for cpu in CpuId::online() {
            let Err(problem) = self.slot_of(cpu) else {
                continue;
            };
            PreemptOff::with(|here| raw::distrust(cpu, here));
            if right_here || problem == Refusal::NoSlot.into() {
                // A CPU that has just gone offline needs no slot.
                let _ = cpu.run(|here| device.leave_guest(here));
            }
        }
    }

    /// Moves the clock to the page's timeline. Its times may be earlier than those of the old one,
    /// so this waits until the clock has no user who could see it go back.
    fn adopt_new_epoch(&self) {
        let Ok(sample) = PreemptOff::with(read::sample) else {
            return;
        };
        if sample.slot.epoch != epoch() {
            OFFERED.store(false, Relaxed);
            if (self.is_in_use)() {
                return;
            }
            // A new user checks `OFFERED` and counts itself with preemption off, so after a grace
            // period every user that got in has been counted.
            rcu::synchronize();
            if (self.is_in_use)() {
                return;
            }
            read::adopt(sample.slot.epoch);
        }
        PreemptOff::with(KvmHost::read_carefully);
        OFFERED.store(true, Release);
    }

    fn poll(&mut self) {
        self.check_header();
        if self.publication.is_ok() {
            self.refresh_slots();
            self.adopt_new_epoch();
            if CpuId::online().all(|cpu| self.slot_of(cpu).is_ok()) {
                PreemptOff::with(read::rejoin);
            }
        }
    }
}

pub(super) fn set_is_in_use(is_in_use: fn() -> bool) {
    PAGE.lock().is_in_use = is_in_use;
}

/// Takes the time from `device` from now on. There can be only one.
pub(super) fn plug(device: Device) -> Result {
    let mut page = PAGE.lock();
    if page.device.is_some() {
        return Err(EBUSY);
    }
    page.device = Some(Arc::new(device, GFP_KERNEL)?);
    page.poll();
    Ok(())
}

/// Lets go of the device, once no read is using it. `why` is what the status says from then on.
pub(super) fn unplug(why: Problem) {
    let mut page = PAGE.lock();
    page.withdraw(why);
    page.device = None;
}

/// Withdraws the page for a suspend: PCI memory goes away, but clock reads go on to the end.
pub(super) fn suspend(suspended: bool) {
    let mut page = PAGE.lock();
    page.suspended = suspended;
    if suspended && page.device.is_some() {
        page.withdraw(Problem::Suspended);
    }
    page.poll();
}

/// Acts on what has changed in the page. It disturbs no CPU whose slot is right.
pub(crate) fn poll() {
    PAGE.lock().poll();
}

pub(crate) fn inspect<R>(f: impl FnOnce(&Page) -> R) -> R {
    f(&PAGE.lock())
}

/// Whether there is a page, on the clock's timeline. Any context will do.
pub(crate) fn is_offered() -> bool {
    OFFERED.load(Acquire)
}

/// The clock's state. This changes nothing, since any user may read the status.
pub(crate) fn health() -> Health {
    let page = PAGE.lock();
    let mut others = CpuId::online().filter_map(|cpu| Some((cpu, page.slot_of(cpu).err()?)));
    let fault = match (page.local_problem(), others.next()) {
        (Some(problem), _) => Some(problem.fault()),
        (None, Some((cpu, problem))) => Some(Fault {
            cpus: Some((cpu.number(), others.count() as u32 + 1)),
            ..problem.fault()
        }),
        (None, None) if is_offered() && is_following() => None,
        (None, None) if PreemptOff::with(read::has_caught_up) => Some(Problem::Joining.fault()),
        (None, None) => Some(Problem::Ahead.fault()),
    };
    let state = match fault {
        None => "synchronised",
        Some(_) if is_offered() || (page.is_in_use)() => "unsynchronised",
        Some(_) => "unavailable",
    };
    Health { state, fault }
}
