// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use anyhow::{Context, Result};
use nix::libc;
use std::{
    fs::File,
    io::{ErrorKind, Read, Seek, SeekFrom},
};

const WARNING: u32 = 4;
const OVERFLOW: &str = "(the log overflowed)";

/// Warnings that come from any out-of-tree module, from hotplug or suspend, or from a slow machine.
const HARMLESS: &[&str] = &[
    "loading out-of-tree module taints kernel",
    "Disabling lock debugging due to kernel taint",
    // If a test did not expect a load to be refused, it fails on the error from the load.
    "pmuclock: not loading: ",
    // The kernel logs this when a test turns perf's throttling off, to sample faster.
    "perf: Dynamic interrupt throttling disabled",
    "no longer affine to cpu",
    "hpet: Lost ",
    "hrtimer: interrupt took",
    "perf_duration_warn: ",
    "clocksource: Long readout interval",
    "sched: DL replenish lagged too much",
    "hogged CPU for",
];

pub struct Message {
    level: u32,
    pub text: String,
}

impl Message {
    /// Whether it heads a report of WARN, BUG, lockdep or a sanitiser, or may hide one.
    pub fn is_bug(&self) -> bool {
        let heads = ["WARNING: ", "BUG: ", "UBSAN: ", "Oops", OVERFLOW];
        heads.iter().any(|head| self.text.starts_with(head))
    }

    pub fn is_trouble(&self) -> bool {
        // The module's warnings are about the machine, and tests provoke them.
        let advice = self.level == WARNING && self.text.starts_with("pmuclock: ");
        self.level <= WARNING && !advice && !HARMLESS.iter().any(|text| self.text.contains(text))
    }
}

pub struct Log(File);

impl Log {
    pub fn from_now() -> Result<Self> {
        let mut file = crate::file::open_with(libc::O_NONBLOCK, "/dev/kmsg")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    /// The kernel's own messages since the last call.
    pub fn take(&mut self) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut record = [0; 8192];
        loop {
            match self.0.read(&mut record) {
                Ok(size) => messages.extend(parse(&String::from_utf8_lossy(&record[..size]))),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(messages),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => messages.push(Message {
                    level: WARNING,
                    text: OVERFLOW.into(),
                }),
                Err(error) => return Err(error).context("reading /dev/kmsg"),
            }
        }
    }
}

fn parse(record: &str) -> Option<Message> {
    let (header, text) = record.lines().next()?.split_once(';')?;
    // Above the level is the facility, which is 0 for the kernel.
    let level = header.split(',').next()?.parse().ok()?;
    let text = text.into();
    (level < 8).then_some(Message { level, text })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_kernels_own_warnings_are_trouble() {
        let trouble = |record| super::parse(record).is_some_and(|message| message.is_trouble());
        assert!(trouble("4,1,2,-;WARNING: CPU: 0\n"));
        assert!(trouble(
            "4,1,2,-;Ring buffer clock went backwards: 2 -> 1\n"
        ));
        assert!(trouble("3,1,2,-;pmuclock: broken\n"));
        assert!(!trouble(
            "4,1,2,-;pmuclock: pmu_cycles unavailable: no PMU\n"
        ));
        assert!(!trouble("6,1,2,-;smpboot: CPU 1 is now offline\n"));
        assert!(!trouble("12,1,2,-;from user space\n"));
    }
}
