// SPDX-License-Identifier: GPL-2.0

//! Turns a profile's stamps into time, through the sync records in its appendix.

use super::{Converter, Error, Time};
use anyhow::{anyhow, Result};
use pmuclock_formats::perf::appendix::{Appendix, Records};
use pmuclock_formats::sync::Timebase;

/// Converts any CPU's stamps, in any order, though quickest in theirs.
pub struct Timeline<'a> {
    appendix: &'a Appendix<'a>,
    from: Timebase,
    to: Timebase,
    cpus: Vec<Option<Converter<Records<'a>>>>,
}

impl<'a> Timeline<'a> {
    pub fn new(appendix: &'a Appendix<'a>, from: Timebase, to: Timebase) -> Self {
        let count = appendix.cpus().last().map_or(0, |cpu| cpu + 1);
        Self {
            appendix,
            from,
            to,
            cpus: (0..count).map(|_| None).collect(),
        }
    }

    /// The error is an [`Error`], unless the file could not be read.
    pub fn convert(&mut self, cpu: u32, stamp: u64) -> Result<Time> {
        let (from, to) = (self.from, self.to);
        let Some(slot) = self.cpus.get_mut(cpu as usize) else {
            return Err(Error::NoRecords.into());
        };
        if let Some(converter) = slot {
            let far_ahead = converter.records().is_far_behind(from, stamp);
            if let Some(Ok(time)) = (!far_ahead).then(|| converter.convert(stamp)) {
                return Ok(time);
            }
        }
        // Starting a chunk early tells whether the CPU is idle, and how fast it runs.
        let records = self.appendix.records_near(cpu, from, stamp);
        let converter = slot.insert(Converter::new(records, from, to));
        let time = converter.convert(stamp);
        match converter.records().error.take() {
            Some(error) => Err(anyhow!("cannot read the sync records: {error}")),
            None => Ok(time?),
        }
    }
}

/// Adds the CPU and the remedy to an error from [`Timeline::convert`].
pub fn explain(error: anyhow::Error, cpu: u32) -> anyhow::Error {
    let remedy = match error.downcast_ref() {
        Some(Error::Gap(_)) => "record again with a larger --sync-buffer-kb",
        Some(Error::Disordered) => "the file is damaged",
        Some(_) => {
            "record again, with that CPU online and counting throughout (see `pmuclock status`)"
        }
        None => return error,
    };
    anyhow!("on CPU {cpu}, {error}: {remedy}")
}
