// SPDX-License-Identifier: GPL-2.0

//! A recording's room on the disk. Some is held back, so that the file can be finished when the
//! rest has filled.

use crate::{output, say};
use anyhow::{bail, Context, Result};
use pmuclock_formats::tracedat::write::{Part, Spool};
use std::{fs::File, io, os::unix::fs::FileExt, path::Path, thread, time::Duration};
use tempfile::NamedTempFile;

/// The reserve has two halves of this size, plus [`HALF_PER_CPU`] for each CPU. When the disk
/// fills, one half makes room for the last sync records and tables, and the other for finishing.
const HALF: u64 = 1 << 20;
const HALF_PER_CPU: u64 = 32 << 10;
/// How many seconds to wait for room on a full disk before giving up a finished recording.
const PATIENCE: u32 = 600;

/// Room on the output's disk, which is free again once this is dropped.
pub struct Reserve(pub NamedTempFile, u64);

impl Reserve {
    pub fn new(output: &Path, cpus: usize) -> Result<Self> {
        let half = HALF + HALF_PER_CPU * cpus as u64;
        let file = output::beside(output, "reserve", 0o600)?;
        let taken = nix::fcntl::posix_fallocate(&file, 0, 2 * half as libc::off_t);
        taken
            .map_err(io::Error::from)
            .context("there is no room for a recording: free some, or name another output")?;
        Ok(Self(file, half))
    }
}

/// The spool, which is the file that a trace is written to while it is being recorded.
pub struct Disk {
    spool: Spool,
    reserve: Reserve,
    /// Why no more events are taken.
    pub failure: Option<String>,
}

impl Disk {
    pub fn new(spool: File, reserve: Reserve) -> Result<Self> {
        Ok(Self {
            spool: Spool::new(spool)?,
            reserve,
            failure: None,
        })
    }

    /// Adds a part unless the disk has filled, and tells whether it did.
    pub fn offer(&mut self, part: &Part) -> bool {
        if self.failure.is_none() {
            if let Err(error) = self.spool.add(part) {
                self.failure = Some(explain(&error));
                let _ = self.reserve.0.as_file().set_len(self.reserve.1);
            }
        }
        self.failure.is_none()
    }

    /// Fails once no more events are taken.
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |why| bail!(why))
    }

    /// Adds a part that the events need in order to be read, if necessary in the reserve's room.
    pub fn add(&mut self, part: &Part) -> io::Result<()> {
        match self.offer(part) {
            true => Ok(()),
            false => self.spool.add(part),
        }
    }

    /// Frees the reserve.
    pub fn into_spool(self) -> Spool {
        self.spool
    }
}

/// Writes a part of the finished file. Something else may have taken the room that was kept for
/// it, and giving up would lose the recording, so this waits for room.
pub fn write_patiently(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    for second in 0..PATIENCE {
        match file.write_all_at(bytes, at) {
            Err(error) if explain(&error) == FULL => {
                if second == 0 {
                    say!("the disk is full: free some room within {PATIENCE} s to keep the recording");
                }
                thread::sleep(Duration::from_secs(1));
            }
            result => return result,
        }
    }
    file.write_all_at(bytes, at)
}

/// Why a recording ends at a failed write.
pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => FULL.into(),
        _ => format!("a write failed: {error}"),
    }
}

pub const FULL: &str = "the disk filled: free some room, or record less";
