// SPDX-License-Identifier: GPL-2.0

//! A journal of changes to the machine, which the sandbox undoes however the test ends.

use crate::{current, file, msr::Msrs};
use anyhow::{bail, Result};
use std::{collections::HashSet, fs::File, io::Write};

/// Changes a control file until the test ends.
pub fn set(path: &str, value: &str) -> Result<()> {
    keep(path)?;
    file::write(path, value)
}

/// Has a control file's present value restored when the test ends.
pub fn keep(path: &str) -> Result<()> {
    record(&format!("file {path} {}", value(path)?))
}

pub(crate) fn record(entry: &str) -> Result<()> {
    let mut journal = File::options()
        .create(true)
        .append(true)
        .open(current::path("undo"))?;
    Ok(journal.write_all(format!("{entry}\n").as_bytes())?)
}

/// Undoes all that it can, latest first, and gives what it could not.
pub(crate) fn replay() -> Vec<anyhow::Error> {
    let journal = file::read(current::path("undo")).unwrap_or_default();
    let lines = journal.lines();
    let mut entries = Vec::from_iter(lines.map(|line| Vec::from_iter(line.splitn(3, ' '))));
    // Only the oldest value of each thing matters.
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert((entry[0], entry[1])));
    let results = entries.iter().rev().map(|entry| restore(entry));
    results.filter_map(Result::err).collect()
}

fn restore(entry: &[&str]) -> Result<()> {
    match *entry {
        ["file", path, old] if value(path)? == old => Ok(()),
        ["file", path, old] => file::write(path, old),
        ["msr", place, old] => {
            let (cpu, msr) = place.split_once(':').unwrap_or_default();
            Msrs::open(cpu.parse()?)?.write(msr.parse()?, old.parse()?)
        }
        _ => bail!("the journal is damaged: {entry:?}"),
    }
}

fn value(path: &str) -> Result<String> {
    let text = file::read(path)?;
    Ok(file::chosen(&text).unwrap_or(&text).to_owned())
}
