// SPDX-License-Identifier: GPL-2.0

//! `/proc/pmuclock/counts`, used as Documentation/count-rings.md says, with none of the product's code.

use crate::{mapping::Mapping, perf::Attr};
use anyhow::Result;
use nix::{errno::Errno, libc};
use std::{fs::File, os::fd::AsRawFd, sync::atomic::Ordering::SeqCst};

pub const FILE: &str = "/proc/pmuclock/counts";
pub const RING_BYTES: usize = 64 << 10;

/// perf's generic hardware events.
pub const INSTRUCTIONS: u32 = 1;
pub const CACHE_MISSES: u32 = 3;
pub const BRANCHES: u32 = 4;

/// Four events, which are all different where the PMU has enough kinds.
pub fn four_events() -> [u32; 4] {
    let or_instructions = |event| match Attr::hardware(event).disabled().on_thread() {
        Ok(_) => event,
        Err(_) => INSTRUCTIONS,
    };
    [INSTRUCTIONS, 0, BRANCHES, CACHE_MISSES].map(or_instructions)
}

/// The words of a request for generic events beside the clock of this minor number.
pub fn request(clock: u64, events: &[u32]) -> [u64; 24] {
    let mut words = [0; 24];
    words[..4].copy_from_slice(&[1, clock, RING_BYTES as u64, events.len() as u64]);
    for (words, &event) in words[4..].chunks_mut(5).zip(events) {
        words[1] = event.into();
    }
    words
}

pub struct Rings {
    pub mapping: Mapping,
    width: usize,
    next: Vec<usize>,
}

impl Rings {
    pub fn start(request: &[u64; 24]) -> Result<Self> {
        let file = File::options().read(true).write(true).open(FILE)?;
        // SAFETY: The ioctl reads the 24 words.
        let cpus = unsafe { libc::ioctl(file.as_raw_fd(), 0x40c0_dc08, request) };
        let cpus = Errno::result(cpus)? as usize;
        Ok(Self {
            mapping: Mapping::writable(&file, cpus * RING_BYTES)?,
            width: 1 + request[3] as usize,
            next: vec![0; cpus],
        })
    }

    /// How many records a ring holds.
    pub fn capacity(&self) -> usize {
        RING_BYTES / 8 / self.width
    }

    /// Frees a CPU's records, and gives them: each is a stamp and then the counts.
    pub fn take(&mut self, cpu: usize) -> Vec<Vec<u64>> {
        let (ring, mut records) = (&self.mapping.words()[cpu * RING_BYTES / 8..], Vec::new());
        loop {
            let record = &ring[self.next[cpu] * self.width..][..self.width];
            if record[0].load(SeqCst) == 0 {
                return records;
            }
            records.push(record.iter().map(|word| word.load(SeqCst)).collect());
            record[0].store(0, SeqCst);
            self.next[cpu] = (self.next[cpu] + 1) % self.capacity();
        }
    }
}
