// SPDX-License-Identifier: GPL-2.0

//! Suspend to RAM.

use crate::{file, undo};
use anyhow::Result;

const ALARM: &str = "/sys/class/rtc/rtc0/wakealarm";
const MODE: &str = "/sys/power/mem_sleep";

pub fn can_suspend() -> bool {
    file::exists(ALARM) && file::read(MODE).is_ok_and(|modes| modes.contains("deep"))
}

/// Returns a few seconds later, once the machine has resumed.
pub fn suspend() -> Result<()> {
    undo::set(MODE, "deep")?;
    file::write(ALARM, "+3")?;
    let slept = file::write("/sys/power/state", "mem");
    file::write(ALARM, "0").and(slept)
}
