// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a direct read of `kvm_host` needs beside the slots: the host's page, and the latest values.

use crate::direct::mapping::Mapping;
use crate::error::checked;
use crate::Reason;
use pmuclock_core::{
    page::MAX_BYTES,
    user::{HOST_PAGE_OFFSET, SLOT_BYTES},
};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ffi::c_int, fs::File, os::fd::AsRawFd};

/// The greatest value that a direct read has given on one CPU.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub(crate) struct Latest(AtomicU64);

// A read uses one offset to find both its CPU's slot and its CPU's `Latest`.
const _: () = assert!(size_of::<Latest>() == SLOT_BYTES);

/// # Invariants
///
/// `host_page` is the whole of the module's, and `latest` has an entry for each slot.
#[derive(Debug)]
pub(crate) struct Host {
    pub(super) host_page: Mapping,
    pub(super) latest: Box<[Latest]>,
}

impl Host {
    /// Reading the counter would raise a signal in a thread that has turned it off.
    pub(crate) fn check_thread() -> Result<(), Reason> {
        let mut setting: c_int = libc::PR_TSC_ENABLE;
        // SAFETY: The option writes one integer, or fails where the counter cannot be turned off.
        let _ = checked(|| unsafe { libc::prctl(libc::PR_GET_TSC, &raw mut setting) });
        (setting == libc::PR_TSC_ENABLE)
            .then_some(())
            .ok_or(Reason::CounterOff)
    }

    pub(crate) fn map(file: &File, slots: u32) -> Result<Self, Reason> {
        Self::check_thread()?;
        let host_page = Mapping::of(file.as_raw_fd(), HOST_PAGE_OFFSET, MAX_BYTES);
        Ok(Self {
            host_page: host_page.map_err(|_| Reason::NoPage)?,
            latest: (0..slots).map(|_| Latest::default()).collect(),
        })
    }

    /// Raises a value from the kernel to the greatest that a direct read has given. The kernel has
    /// not seen those, so when it loses the host's time it may go on from a little before them.
    pub(crate) fn raise(&self, value: u64) -> u64 {
        let all = || self.latest.iter().map(|latest| &latest.0);
        let floor = all().map(|word| word.load(Relaxed)).max().unwrap_or(0);
        if floor > value {
            all().for_each(|word| _ = word.fetch_max(floor, Relaxed));
        }
        floor.max(value)
    }
}
