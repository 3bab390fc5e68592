// SPDX-License-Identifier: GPL-2.0

//! `kvm_host`, a KVM guest's clock of its host's time. The guest finds the host's page among its
//! ivshmem devices, as they come and go.

mod problem;
mod raw;
mod read;
mod state;

pub(crate) use raw::{init, mapping::HostPageFile, USER_SLOTS};
pub(crate) use read::{epoch, is_following, share_line, KvmHost};
pub(crate) use state::{health, inspect, is_offered, poll, Page};

use crate::sys::notifier::Registration;
use crate::sys::suspend::{self, Suspend};
use crate::sys::work;
use kernel::prelude::*;
use problem::Problem;
use raw::ivshmem::{self, Device, Driver, Ivshmem};

pub(crate) struct Guest {
    _driver: Option<Driver>,
    _suspend: Registration,
}

impl Guest {
    /// `is_in_use` tells whether the clock has a user. The clock changes timelines only without
    /// one.
    pub(crate) fn start(is_in_use: fn() -> bool) -> Result<Self> {
        state::set_is_in_use(is_in_use);
        let _suspend = suspend::register::<Self>()?;
        let _driver = if ivshmem::is_confidential_guest() {
            state::unplug(Problem::Confidential);
            None
        } else {
            Some(Driver::new::<Self>()?)
        };
        Ok(Self { _driver, _suspend })
    }
}

impl Ivshmem for Guest {
    /// A page that is ours but unusable stays bound, so that the status can say why.
    fn plugged(device: Device) -> Result {
        state::plug(device).inspect(|()| work::kick())
    }

    fn unplugging() {
        state::unplug(Problem::NoPage);
        work::kick();
    }
}

impl Suspend for Guest {
    fn suspending(suspending: bool) {
        state::suspend(suspending);
    }
}
