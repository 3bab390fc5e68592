// SPDX-License-Identifier: GPL-2.0

//! Reads one CPU's sync records in step with its events, so that one pass serves every use.

use super::{frequency::Frequency, Target};
use crate::timeline::{Converter, Error, Time};
use anyhow::{ensure, Result};
use pmuclock_formats::sync::{Record, Timebase};

pub(super) struct SyncReader<'a> {
    records: Box<dyn Iterator<Item = Result<Record>> + 'a>,
    /// The clock of the events, if the records have it.
    from: Option<Timebase>,
    /// That clock's value in the latest record.
    reached: u64,
    converter: Option<Converter>,
    pub frequency: Option<Frequency>,
}

impl<'a> SyncReader<'a> {
    pub fn new(
        cpu: u32,
        records: impl Iterator<Item = Result<Record>> + 'a,
        from: Option<Timebase>,
        to: Option<Timebase>,
    ) -> Self {
        let (clocks, window) = (from.zip(to).filter(|(from, to)| from != to), None);
        Self {
            records: Box::new(records.fuse()),
            from,
            reached: 0,
            converter: clocks.map(|(from, to)| Converter::new(from, to)),
            frequency: to.map(|clock| Frequency { cpu, clock, window }),
        }
    }

    /// Whether a record above `stamp` has yet to be read.
    pub fn is_behind(&self, stamp: u64) -> bool {
        self.from.is_some() && self.reached <= stamp
    }

    /// Reads a record, and uses it for the CPU's times and for its frequency.
    pub fn next(&mut self, target: &mut Target) -> Result<Option<Record>> {
        let Some(record) = self.records.next().transpose()? else {
            return Ok(None);
        };
        ensure!(
            target.clock != Some(Timebase::KVM_HOST) || record.is_synchronised(),
            "kvm_host was unsynchronised while it was recorded, so it is not on the host's timeline: \
             see `pmuclock status` in the guest"
        );
        self.reached = self.from.map_or(0, |clock| clock.at(&record));
        if let Some(converter) = &mut self.converter {
            converter.push(record);
        }
        if let Some(frequency) = &mut self.frequency {
            frequency.push(record, target)?;
        }
        Ok(Some(record))
    }

    /// Where on the axis a stamp lies. The records must have been read past it.
    pub fn time(&self, stamp: u64) -> Result<Time, Error> {
        let converter = self.converter.as_ref();
        converter.map_or(Ok(Time::exact(stamp)), |converter| converter.convert(stamp))
    }

    /// Reads the records that come after the CPU's last event.
    pub fn finish(mut self, target: &mut Target) -> Result<()> {
        while self.next(target)?.is_some() {}
        self.frequency.map_or(Ok(()), |last| last.finish(target))
    }
}
