// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading a clock by system call, through its device.

use crate::error::{checked, clock_gettime, Error};
use crate::Reading;
use pmuclock_core::{clocks::ClockId, user};
use std::{
    fs::File,
    os::fd::{AsRawFd, OwnedFd, RawFd},
};

#[derive(Debug)]
pub(crate) struct Device(OwnedFd);

impl Device {
    pub(crate) fn open(clock: ClockId) -> Result<Self, Error> {
        match File::open(format!("/dev/pmuclock/{}", clock.name())) {
            Ok(file) => Ok(Self(file.into())),
            Err(error) => Err(Error(error.raw_os_error().unwrap_or(libc::EIO))),
        }
    }

    pub(crate) fn read(&self) -> Result<u64, Error> {
        clock_gettime(ClockId::posix_id(self.0.as_raw_fd())).map_err(lost_descriptor)
    }

    /// The value with its CPU, and the [`user::Obstacle`] to reading it directly, if any.
    pub(crate) fn ask(&self) -> Result<(Reading, u32), Error> {
        let mut reply = user::Reading::default();
        // SAFETY: The request writes one `Reading`.
        checked(|| unsafe { libc::ioctl(self.0.as_raw_fd(), user::IOCTL_READ as _, &mut reply) })
            .map_err(lost_descriptor)?;
        let (value, cpu) = (reply.value, reply.cpu);
        Ok((Reading { value, cpu }, reply.obstacle))
    }
}

impl AsRawFd for Device {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Gives one name to the ways in which the kernel says that a descriptor is not our device.
fn lost_descriptor(error: Error) -> Error {
    match error.0 {
        libc::EINVAL | libc::ENOTTY => Error(libc::EBADF),
        _ => error,
    }
}
