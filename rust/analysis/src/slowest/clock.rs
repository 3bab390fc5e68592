// SPDX-License-Identifier: GPL-2.0

//! Turns a trace's stamps into `CLOCK_MONOTONIC_RAW`, which is also the axis of an export.

use crate::calls::Moment;
use crate::timeline::Converter;
use anyhow::Result;
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::{SyncRecords, TraceDat};
use std::collections::BTreeMap;

pub(super) struct Clock<'a> {
    cpus: BTreeMap<u32, (Converter, SyncRecords<'a>)>,
    /// A guest's stamps are on its host's `CLOCK_MONOTONIC_RAW` already.
    is_guest: bool,
}

impl<'a> Clock<'a> {
    pub fn new(trace: &'a TraceDat, buffer: usize) -> Result<Self> {
        let mut cpus = BTreeMap::new();
        if let Some(from) = Timebase::named(&trace.buffers[buffer].clock) {
            for cpu in trace.buffers[buffer].cpus() {
                let converter = Converter::new(from, Timebase::MonoRaw);
                cpus.insert(cpu, (converter, trace.sync_records(buffer, cpu)?));
            }
        }
        let is_guest = trace.buffers[buffer].clock == Timebase::KVM_HOST.name();
        Ok(Self { cpus, is_guest })
    }

    /// A CPU's moments must come in order. One with no sync records around it has no time.
    pub fn of(&mut self, moment: Moment) -> Result<Option<u64>> {
        if self.is_guest {
            return Ok(Some(moment.stamp));
        }
        let Some((converter, records)) = self.cpus.get_mut(&moment.cpu) else {
            return Ok(None);
        };
        converter.read_past(moment.stamp, || records.next())?;
        Ok(converter.convert(moment.stamp).ok().map(|time| time.ns))
    }

    /// Converts moments that are in any order.
    pub fn of_all(mut self, moments: impl Iterator<Item = Moment>) -> Result<Vec<Option<u64>>> {
        let mut moments = Vec::from_iter(moments.enumerate());
        moments.sort_by_key(|(_, moment)| moment.stamp);
        let mut times = vec![None; moments.len()];
        for (index, moment) in moments {
            times[index] = self.of(moment)?;
        }
        Ok(times)
    }
}
