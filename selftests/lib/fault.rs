// SPDX-License-Identifier: GPL-2.0

//! Makes the kernel's allocations fail, where it has `CONFIG_FAILSLAB`.

use crate::{file, need::Need, undo};
use anyhow::Result;
use std::{fs::File, os::unix::fs::FileExt};

const FAILSLAB: &str = "/sys/kernel/debug/failslab";
pub const NEED: Need = Need::File(FAILSLAB);

/// Sets one of failslab's knobs until the test ends.
pub fn set(knob: &str, value: &str) -> Result<()> {
    undo::set(&format!("{FAILSLAB}/{knob}"), value)
}

/// Fails one chosen allocation of the calling thread.
pub struct Injector(File);

impl Injector {
    pub fn new() -> Result<Self> {
        set("verbose", "0")?;
        set("ignore-gfp-wait", "N")?;
        file::open_read_write("/proc/thread-self/fail-nth").map(Self)
    }

    /// Runs `work` and fails its `nth` allocation. The number that comes with the result is 0 if
    /// `work` got that far, and otherwise says how many more allocations it would have taken.
    pub fn fail<T>(&self, nth: u32, work: impl FnOnce() -> T) -> Result<(T, u32)> {
        let mut left = [0; 16];
        self.0.write_at(nth.to_string().as_bytes(), 0)?;
        let result = work();
        let size = self.0.read_at(&mut left, 0)?;
        self.0.write_at(b"0", 0)?;
        Ok((result, std::str::from_utf8(&left[..size])?.trim().parse()?))
    }
}
