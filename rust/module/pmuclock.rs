// SPDX-License-Identifier: GPL-2.0

//! CPU cycles as a trace clock for ftrace and perf, and a KVM host's time in its guests.
//!
//! Dependencies point one way: [`pmuclock_core`], [`sys`], [`clock`], then [`attach`] and [`paravirt`].

#![deny(unsafe_code)]

mod attach;
mod clock;
mod compat;
mod paravirt;
mod status;
mod sys;

#[allow(dead_code, unreachable_pub)]
#[path = "../core"]
mod pmuclock_core {
    pub mod counter;
    pub mod holdover;
    pub mod line;
    pub mod order;
    pub mod page;
    pub mod user;
}

use attach::{Attachment, Devices};
use clock::direct::{Direct, Mapping};
use clock::{counters::Counters, ordering::Ordering};
use kernel::prelude::*;
use paravirt::{guest::Guest, host::VmPage};
use status::Status;
use sys::calibration::Calibration;
use sys::keeper::Keeper;
use sys::mapped_file::MappedFile;
use sys::module::Loaded;
use sys::page_file::PageFile;
use sys::procfs::{Dir, TextFile, TriggerFile};

module! {
    type: PmuClock,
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
    _loaded: Loaded,
    _keeper: Keeper,
    _status: TextFile<Status>,
    _sync: TriggerFile,
    _calibrate: TriggerFile,
    _page: PageFile,
    _direct: Direct,
    _vm: MappedFile,
    _guest: Guest,
    _ordering: Ordering,
    _counters: Counters,
}

impl kernel::Module for PmuClock {
    fn init(_: &'static ThisModule) -> Result<Self> {
        sys::init();
        let counters = Counters::start(compat::is_set(&module_parameters::exclude_guest))?;
        let ordering = Ordering::new();
        let guest = Guest::start()?;
        let dir = Dir::new(c"pmuclock")?;
        let vm = MappedFile::new::<VmPage>(dir.clone(), c"vm")?;
        let page = PageFile::new::<Mapping>(dir.clone(), c"page")?;
        let sync = TriggerFile::new::<clock::sync::Request>(dir.clone(), c"sync")?;
        let calibrate = TriggerFile::new::<Calibration>(dir.clone(), c"calibrate")?;
        let status = TextFile::new(dir, c"status", Status::new(Attachment::new()?))?;
        let mut devices = Devices::new()?;
        devices.add_offered()?;

        let mut log = clock::health::Log::default();
        log.changes();
        let round = KBox::new(
            move || {
                Counters::tend();
                clock::kvm_host::tend();
                // Both can only run out of memory, and the next round tries again.
                let _ = Ordering::follow_users();
                let _ = devices.add_offered();
                log.changes();
                Direct::follow_users();
            },
            GFP_KERNEL,
        )?;
        let keeper = Keeper::start(round);
        Ok(Self {
            _loaded: Loaded::new(),
            _keeper: keeper,
            _status: status,
            _sync: sync,
            _calibrate: calibrate,
            _page: page,
            _direct: Direct,
            _vm: vm,
            _guest: guest,
            _ordering: ordering,
            _counters: counters,
        })
    }
}
