// SPDX-License-Identifier: GPL-2.0

//! CPU cycles as a trace clock for ftrace and perf, and a KVM host's time in its guests.
//!
//! Each line of modules uses only [`pmuclock_core`] and the lines above it:
//!
//! | module | what it does |
//! |---|---|
//! | [`compat`], [`sys`], [`health`] | kernel differences, safe wrappers, and how a fault is told |
//! | [`pmu`], [`guest`], [`host`] | the clocks that count, `kvm_host`, and the page that guests get |
//! | [`clocks`] | each clock's read, state and users |
//! | [`sync`], [`user_page`], [`counts`], [`regions`], [`calibration`] | what recorders and programs need besides |
//! | [`scheduler`] | the scheduler's hooks |
//! | [`attach`] | the clocks in ftrace, perf and `/dev` |
//! | [`status`] | a view of it all |
//!
//! Outside the first line, `unsafe` is only in a feature's `raw` module.
//!
//! # Locks
//!
//! These nest in this order: `poll`, `scheduler`, `user_page`, `guest`, `host`, `kvm`, the kernel's
//! CPU hotplug lock, and `counters`. `host_page` and `regions` nest inside `mmap_lock`, so no other is
//! taken under them. Nor is any taken under `threads`. Clock reads and probes take none.

#![deny(unsafe_code)]

mod attach;
mod calibration;
mod clocks;
mod compat;
mod counts;
mod guest;
mod health;
mod host;
mod pmu;
mod regions;
mod scheduler;
mod status;
mod sync;
mod sys;
mod user_page;

#[allow(dead_code, unreachable_pub)]
#[path = "../core"]
mod pmuclock_core {
    pub mod clocks;
    pub mod counter;
    pub mod counts;
    pub mod holdover;
    pub mod line;
    pub mod order;
    pub mod page;
    pub mod regions;
    pub mod thread;
    pub mod user;
}

use attach::{Attachment, Devices};
use clocks::Hooks as _;
use guest::Guest;
use kernel::prelude::*;
use kernel::sync::Arc;
use pmu::counters::Counters;
use pmuclock_core::clocks::ClockId;
use regions::Regions;
use scheduler::Scheduler;
use status::Status;
use sys::module::{Load, Loaded};
use sys::procfs::{Dir, File, TextFile};
use sys::work::Poller;
use user_page::UserPage;

type Module = Loaded<PmuClock>;

module! {
    type: Module,
    name: "pmuclock",
    authors: ["The pmuclock authors"],
    description: "CPU cycles as a trace clock for ftrace and perf",
    license: "GPL",
    params: {
        exclude_guest: u8 {
            default: 0,
            description: "1 leaves the cycles that KVM guests run out of the count",
        },
    },
}

/// An unload drops these from the top down.
struct PmuClock {
    _poller: Poller,
    _status: TextFile<Status>,
    _attachment: Arc<Attachment>,
    _user_page: UserPage,
    _regions: Regions,
    _files: [File; 4],
    _guest: Guest,
    _scheduler: Scheduler,
    _counters: Counters,
}

impl Load for PmuClock {
    fn load() -> Result<Self> {
        pmu::init();
        guest::init();
        let _counters = Counters::start(compat::is_set(&module_parameters::exclude_guest))?;
        let _scheduler = Scheduler::new();
        let _guest = Guest::start(|| clocks::is_in_use(ClockId::KvmHost))?;
        let dir = Dir::new(c"pmuclock")?;
        let _files = [
            host::create_file(dir.clone())?,
            File::trigger(dir.clone(), c"sync", sync::request::<Scheduler>)?,
            File::trigger(dir.clone(), c"calibrate", calibration::run)?,
            counts::create_file::<Scheduler>(dir.clone())?,
        ];
        let _regions = Regions::new(dir.clone())?;
        let _user_page = UserPage::new::<Scheduler>(dir.clone())?;
        let _attachment = Arc::new(Attachment::new()?, GFP_KERNEL)?;
        let _status = TextFile::new(dir, c"status", Status(_attachment.clone()))?;
        let mut devices = Devices::new()?;
        devices.add_offered()?;

        let mut log = clocks::Log::default();
        log.changes();
        let poll = move || {
            Counters::poll();
            guest::poll();
            // Both can only run out of memory, and the next poll tries again.
            let _ = Scheduler::update();
            let _ = devices.add_offered();
            log.changes();
            user_page::poll();
        };
        let poll = KBox::new(poll, GFP_KERNEL)?;
        Ok(Self {
            _poller: Poller::start(poll),
            _status,
            _attachment,
            _user_page,
            _regions,
            _files,
            _guest,
            _scheduler,
            _counters,
        })
    }
}
