// SPDX-License-Identifier: GPL-2.0

//! `/dev/pmuclock/<name>`.

use crate::clocks::{self, Hooks as _, Use, User};
use crate::pmuclock_core::clocks::ClockId;
use crate::pmuclock_core::user::IOCTL_READ;
use crate::scheduler::Scheduler;
use crate::sys::posix_clock::{Class, Device, Place, PosixClock};
use crate::user_page;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;

static PLACES: [Place; ClockId::COUNT] = [const { Place::new() }; ClockId::COUNT];

/// A clock's device appears when the clock is first offered, and stays.
pub(crate) struct Devices {
    devices: [Option<Device>; ClockId::COUNT],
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
        for (clock, device) in ClockId::ALL.into_iter().zip(&mut self.devices) {
            if device.is_none() && clocks::is_offered(clock) {
                let (class, minor) = (self.class.clone(), clock as usize);
                *device = Some(Device::new::<Self>(
                    &PLACES[minor],
                    class,
                    minor,
                    clock.c_name(),
                )?);
            }
        }
        Ok(())
    }
}

impl PosixClock for Devices {
    fn open(minor: usize) -> Result {
        let clock = ClockId::from_minor(minor).ok_or(ENODEV)?;
        let user = Use::admit(User::OpenDevice, clock).ok_or(ENODEV)?;
        Scheduler::update()?;
        // This clock has only now asked for its counters, and may have got none.
        if clock == ClockId::Instructions && clocks::health(clock).state == "unavailable" {
            return Err(EBUSY);
        }
        // `release` removes the user.
        core::mem::forget(user);
        Ok(())
    }

    fn release(minor: usize) {
        if let Some(clock) = ClockId::from_minor(minor) {
            User::OpenDevice.remove(clock);
        }
    }

    fn read(minor: usize) -> Result<u64> {
        clocks::read(ClockId::from_minor(minor).ok_or(ENODEV)?)
    }

    fn ioctl(minor: usize, request: u32, argument: UserPtr) -> Result {
        if request != IOCTL_READ {
            return Err(ENOTTY);
        }
        let bytes = user_page::read(ClockId::from_minor(minor).ok_or(ENODEV)?)?.to_bytes();
        UserSlice::new(argument, bytes.len())
            .writer()
            .write_slice(&bytes)
    }
}
