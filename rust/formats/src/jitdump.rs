// SPDX-License-Identifier: GPL-2.0

//! A JIT's account of its code, as Linux's tools/perf/Documentation/jitdump-specification.txt
//! describes it. Documentation/library.md adds the flags that name our clocks.

use crate::perf::bytes::{put, u32_at, u64_at};
use crate::sync::Timebase;
use anyhow::{bail, ensure, Context, Result};
use pmuclock_core::clocks::ClockId;
use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
};

const MAGIC: u32 = 0x4a69_5444;
const HEADER: usize = 40;
const PREFIX: usize = 16;
const ARCH_TIMESTAMP: u64 = 1;
/// The flag of one of our clocks is this bit, shifted left by the clock's minor number.
const FIRST_CLOCK: u64 = 1 << 32;

/// Whether `perf inject --jit` would read a mapped file of this name.
pub fn is_named_like_one(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let pid = name
        .strip_prefix(b"jit-")
        .and_then(|rest| rest.strip_suffix(b".dump"));
    pid.is_some_and(|pid| !pid.is_empty() && pid.iter().all(u8::is_ascii_digit))
}

/// A record that loads or moves code. perf ignores the stamps of all other records.
#[derive(Clone, Copy)]
pub struct Placement {
    pub tid: u32,
    pub stamp: u64,
}

pub struct Jitdump {
    path: PathBuf,
    /// The file's length when it was opened. The JIT may still be adding to it.
    len: u64,
    header: [u8; HEADER],
}

impl Jitdump {
    pub fn open(path: &Path) -> Result<Self> {
        let (metadata, mut header) = (path.metadata()?, [0; HEADER]);
        ensure!(
            metadata.is_file() && metadata.len() >= HEADER as u64,
            "it is not a jitdump"
        );
        File::open(path)?.read_exact(&mut header)?;
        ensure!(u32_at(&header, 0)? == MAGIC, "it is not a jitdump");
        Ok(Self {
            path: path.into(),
            len: metadata.len(),
            header,
        })
    }

    /// The clock of its stamps, or `None` if that is x86's TSC or arm64's architected counter.
    pub fn clock(&self) -> Result<Option<Timebase>> {
        let flags = u64_at(&self.header, 32)?;
        let mut clocks = ClockId::ALL.into_iter();
        let ours = clocks.find(|&clock| flags == FIRST_CLOCK << clock as u32);
        match (flags, ours.map(Timebase::Module)) {
            (0, _) => Ok(Some(Timebase::Mono)),
            (ARCH_TIMESTAMP, _) => Ok(None),
            (_, None) => bail!("it has the unknown flags {flags:#x}"),
            (_, clock) => Ok(clock),
        }
    }

    pub fn placements(&self) -> Result<Vec<Placement>> {
        let mut placements = Vec::new();
        self.copy(&mut io::sink(), 0, |placement| {
            placements.push(placement);
            Ok(0)
        })?;
        Ok(placements)
    }

    /// Writes a copy on `CLOCK_MONOTONIC`, in which the placements have `times`.
    pub fn write(&self, out: &mut impl Write, times: &[u64]) -> Result<()> {
        let start = times.first().copied().unwrap_or(0);
        let mut times = times.iter().copied();
        self.copy(out, start, |_| times.next().context("it has changed"))
    }

    /// Copies the file with new stamps. `time` gives each placement's, and any other record gets
    /// that of the placement before it. Like perf, this stops at a record that is unfinished.
    fn copy(
        &self,
        out: &mut impl Write,
        mut now: u64,
        mut time: impl FnMut(Placement) -> Result<u64>,
    ) -> Result<()> {
        let mut file = BufReader::new(File::open(&self.path)?);
        file.seek(io::SeekFrom::Start(HEADER as u64))?;
        let mut offset = u64::from(u32_at(&self.header, 8)?);
        ensure!(
            (HEADER as u64..=self.len).contains(&offset),
            "its header is damaged"
        );
        out.write_all(&[&self.header[..24], &now.to_le_bytes(), &[0; 8]].concat())?;
        io::copy(&mut (&mut file).take(offset - HEADER as u64), out)?;
        let mut record = Vec::new();
        while self.len - offset >= PREFIX as u64 {
            record.resize(PREFIX, 0);
            file.read_exact(&mut record)?;
            let (kind, size) = (u32_at(&record, 0)?, u32_at(&record, 4)? as usize);
            if size < PREFIX || size as u64 > self.len - offset {
                break;
            }
            record.resize(size, 0);
            file.read_exact(&mut record[PREFIX..])?;
            // JIT_CODE_LOAD and JIT_CODE_MOVE
            if kind <= 1 {
                let (stamp, tid) = (u64_at(&record, 8)?, u32_at(&record, 20)?);
                now = time(Placement { tid, stamp })?;
            }
            put(&mut record, 8, now.to_le_bytes())?;
            out.write_all(&record)?;
            offset += size as u64;
        }
        Ok(())
    }
}
