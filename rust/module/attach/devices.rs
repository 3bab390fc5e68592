// SPDX-License-Identifier: GPL-2.0

//! `/dev/pmuclock/<name>`.

use crate::clock::ordering::Ordering;
use crate::clock::users::{self, User};
use crate::clock::{direct, Clock};
use crate::pmuclock_core::user::Reading;
use crate::sys::cpu::Pinned;
use crate::sys::posix_clock::{Class, Device, PosixClock};
use kernel::prelude::*;
use kernel::sync::Arc;

/// A clock's device appears when the clock is first offered, and stays.
pub(crate) struct Devices {
    devices: [Option<Device>; Clock::COUNT],
    class: Arc<Class>,
}

impl Devices {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            devices: Default::default(),
            class: Arc::new(Class::new()?, GFP_KERNEL)?,
        })
    }

    pub(crate) fn add_offered(&mut self) -> Result {
        for (clock, device) in Clock::ALL.into_iter().zip(&mut self.devices) {
            if device.is_none() && clock.is_offered() {
                let class = self.class.clone();
                *device = Some(Device::new::<Self>(class, clock as usize, clock.c_name())?);
            }
        }
        Ok(())
    }
}

impl PosixClock for Devices {
    fn open(minor: usize) -> Result {
        let clock = Clock::from_index(minor).ok_or(ENODEV)?;
        Pinned::with(|_| {
            clock
                .is_offered()
                .then(|| users::add(clock, User::OpenDevice))
        })
        .ok_or(ENODEV)?;
        Ordering::follow_users().inspect_err(|_| Self::release(minor))
    }

    fn release(minor: usize) {
        if let Some(clock) = Clock::from_index(minor) {
            users::remove(clock, User::OpenDevice);
        }
    }

    fn read(minor: usize) -> Result<u64> {
        Clock::from_index(minor).ok_or(ENODEV)?.read()
    }

    fn read_with_cpu(minor: usize) -> Result<Reading> {
        direct::read(Clock::from_index(minor).ok_or(ENODEV)?)
    }
}
