// SPDX-License-Identifier: GPL-2.0

//! How well a clock works, for the status and the kernel log.

use core::fmt;
use kernel::prelude::*;

/// What keeps a clock from working fully.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fault {
    pub(crate) reason: &'static str,
    pub(crate) remedy: &'static str,
    pub(crate) error: Option<Error>,
    /// If only some CPUs are affected, the first of them and how many there are.
    pub(crate) cpus: Option<(u32, u32)>,
}

impl Fault {
    pub(crate) const fn new(reason: &'static str, remedy: &'static str) -> Self {
        Self {
            reason,
            remedy,
            error: None,
            cpus: None,
        }
    }
}

/// Shows the reason.
impl kernel::fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cpus {
            Some((first, 1)) => write!(f, "on cpu{first}, ")?,
            Some((first, count)) => write!(f, "on cpu{first} and {} more, ", count - 1)?,
            None => {}
        }
        f.write_str(self.reason)?;
        self.error.map_or(Ok(()), |error| write!(f, ": {error:?}"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Health {
    /// The word that the status gives.
    pub(crate) state: &'static str,
    pub(crate) fault: Option<Fault>,
}

/// The `kernel` crate has no name for this error.
pub(crate) fn eopnotsupp() -> Error {
    Error::from_errno(-(kernel::uapi::EOPNOTSUPP as i32))
}
