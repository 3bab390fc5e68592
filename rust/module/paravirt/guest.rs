// SPDX-License-Identifier: GPL-2.0

//! The guest's end: finding the page among the ivshmem devices, as they come and go.

use crate::clock::kvm_host::{self, Problem};
use crate::sys::ivshmem::{self, Device, Driver, Ivshmem};
use crate::sys::keeper;
use crate::sys::notifier::Registration;
use crate::sys::suspend::{self, Suspend};
use kernel::prelude::*;

pub(crate) struct Guest {
    _driver: Option<Driver>,
    _suspend: Registration,
}

impl Guest {
    pub(crate) fn start() -> Result<Self> {
        let _suspend = suspend::register::<Self>()?;
        let _driver = if ivshmem::is_confidential_guest() {
            kvm_host::unplug(Problem::Confidential);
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
        kvm_host::plug(device).inspect(|()| keeper::kick())
    }

    fn unplugging() {
        kvm_host::unplug(Problem::NoPage);
        keeper::kick();
    }
}

impl Suspend for Guest {
    fn suspending(suspending: bool) {
        kvm_host::suspend(suspending);
    }
}
