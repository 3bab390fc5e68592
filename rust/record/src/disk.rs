// SPDX-License-Identifier: GPL-2.0

//! A recording's room on the disk. Some is held back, so that the file can be finished when the
//! rest has filled.

use crate::say;
use anyhow::{Context, Result};
use pmuclock_formats::tracedat::write::{Part, Spool};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::{self, Path, PathBuf},
    process, thread,
    time::Duration,
};

/// Each half of the reserve has this much, and that much more for each CPU.
const HALF: u64 = 1 << 20;
const HALF_PER_CPU: u64 = 32 << 10;
/// In seconds.
const PATIENCE: u32 = 600;

/// A file beside the output, which is removed when this is dropped. It keeps its name until then,
/// since 9p cannot size a file that has none.
pub struct Scratch {
    pub file: File,
    path: PathBuf,
}

impl Scratch {
    pub fn new(output: &Path, role: &str) -> Result<Self> {
        let mut path = path::absolute(output)?.into_os_string();
        path.push(format!(".{role}-{}", process::id()));
        let (mut options, path) = (File::options(), PathBuf::from(path));
        let file = options
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path);
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { file, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Room on the output's disk, which is free again once this is dropped.
pub struct Reserve(pub Scratch, u64);

impl Reserve {
    pub fn new(output: &Path, cpus: usize) -> Result<Self> {
        let half = HALF + HALF_PER_CPU * cpus as u64;
        let scratch = Scratch::new(output, "reserve")?;
        // SAFETY: It takes no pointer.
        match unsafe { libc::posix_fallocate(scratch.file.as_raw_fd(), 0, 2 * half as libc::off_t) }
        {
            0 => Ok(Self(scratch, half)),
            error => Err(io::Error::from_raw_os_error(error))
                .context("there is no room for a recording: free some, or name another output"),
        }
    }
}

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
                let _ = self.reserve.0.file.set_len(self.reserve.1);
            }
        }
        self.failure.is_none()
    }

    /// Adds a part without which the events would be of little use.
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
