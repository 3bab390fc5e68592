// SPDX-License-Identifier: GPL-2.0

//! Turns a profile's stamps into time, through the sync records in its appendix.

use super::{Converter, Error, Time};
use anyhow::{anyhow, Result};
use pmuclock_formats::perf::appendix::{Appendix, Records};
use pmuclock_formats::sync::Timebase;

/// Converts the stamps of any CPU. They may come in any order, but ascending order is quickest.
pub struct Timeline<'a> {
    appendix: &'a Appendix<'a>,
    from: Timebase,
    to: Timebase,
    cpus: Vec<Option<(Converter, Records<'a>)>>,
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
        let read = |(converter, records): &mut (Converter, Records)| {
            converter.read_past(stamp, || records.next().transpose())?;
            anyhow::Ok(converter.convert(stamp)?)
        };
        let near = slot
            .as_mut()
            .filter(|(_, records)| !records.is_far_behind(from, stamp));
        if let Some(Ok(time)) = near.map(read) {
            return Ok(time);
        }
        // The records before the stamp tell whether the CPU is idle, and how fast it runs.
        let records = self.appendix.records_near(cpu, from, stamp);
        read(slot.insert((Converter::new(from, to), records)))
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
