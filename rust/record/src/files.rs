// SPDX-License-Identifier: GPL-2.0

//! The files with which every recording begins, whether it is a trace or a profile.

use crate::{child, disk::Reserve, instance::Instance, journal::Journal, output, sync, Args};
use anyhow::{ensure, Result};
use std::path::Path;
use tempfile::NamedTempFile;

pub struct Files {
    pub output: output::Output,
    /// It holds what has been recorded until that is moved to the output.
    pub spool: NamedTempFile,
    pub reserve: Reserve,
    pub journal: Journal,
}

impl Files {
    /// With `salvage`, the journal's helper process turns the spool into a trace.dat, so that
    /// there is one even if the recorder is killed.
    pub fn create(args: &Args, path: &Path, salvage: bool) -> Result<Self> {
        ensure!(
            path != Path::new("-"),
            "a recording cannot go to a pipe, since it is not written in order: name a file"
        );
        sync::check_ready(args.clock)?;
        child::catch_signals()?;
        let output = output::Output::create_private(path)?;
        let (spool, file) = (output::beside(path, "spool", 0o600)?, output.open()?);
        let reserve = Reserve::new(path, Instance::top().cpus().len())?;
        let journal = Journal::open(salvage.then_some([spool.as_file(), &file]))?;
        journal.knows_of(reserve.0.path(), spool.path())?;
        Ok(Self {
            output,
            spool,
            reserve,
            journal,
        })
    }
}
