// SPDX-License-Identifier: GPL-2.0

//! Copies what comes before and after a profile's records, with the new clock in it.

use super::Plan;
use anyhow::{ensure, Context, Result};
use pmuclock_formats::perf::bytes::put;
use pmuclock_formats::perf::{event_descriptions, feature, Attr, DATA_SIZE_AT};
use pmuclock_formats::sync::Timebase;
use std::{io::Write, ops::Range};

const DAMAGED: &str = "its header is damaged: sections overlap";

impl Plan<'_> {
    /// The new clock's id, and what that clock read at the time of the appendix's reference.
    fn clock(&self) -> (i32, u64) {
        match self.to {
            Timebase::MonoRaw => (4, self.appendix.reference.mono_raw),
            _ => (1, self.appendix.reference.mono),
        }
    }

    pub(super) fn write_start(&self, out: &mut impl Write) -> Result<()> {
        let mut bytes = self.profile.read(0..self.profile.data.start)?;
        put(&mut bytes, DATA_SIZE_AT, self.data_size.to_le_bytes())?;
        for &offset in &self.profile.attr_offsets {
            let attr = bytes.get_mut(offset as usize..).context(DAMAGED)?;
            Attr::set_clockid(attr, self.clock().0)?;
        }
        Ok(out.write_all(&bytes)?)
    }

    pub(super) fn write_end(&self, out: &mut impl Write) -> Result<()> {
        let (data, features) = (&self.profile.data, &self.profile.features);
        let mut done = data.end + 16 * features.len() as u64;
        for (_, section) in features {
            let distance = section.start.checked_sub(data.end).context(DAMAGED)?;
            out.write_all(&(data.start + self.data_size + distance).to_le_bytes())?;
            out.write_all(&(section.end - section.start).to_le_bytes())?;
        }
        for (bit, section) in features {
            if let feature::EVENT_DESC | feature::SAMPLE_TIME | feature::CLOCK_DATA = *bit {
                ensure!(section.start >= done, DAMAGED);
                self.copy(done..section.start, out)?;
                let mut bytes = self.profile.read(section.clone())?;
                self.amend(*bit, &mut bytes)?;
                out.write_all(&bytes)?;
                done = section.end;
            }
        }
        let Range { start, end } = self.appendix.start;
        self.copy(done..start, out)?;
        out.write_all(&self.appendix.start_after_conversion(self.bounds.greatest)?)?;
        self.copy(end..self.profile.len, out)
    }

    fn copy(&self, range: Range<u64>, out: &mut impl Write) -> Result<()> {
        const PIECE: usize = 1 << 20;
        for start in range.clone().step_by(PIECE) {
            let end = range.end.min(start + PIECE as u64);
            out.write_all(&self.profile.read(start..end)?)?;
        }
        Ok(())
    }

    fn amend(&self, feature: u8, bytes: &mut [u8]) -> Result<()> {
        let (clockid, now) = self.clock();
        match feature {
            feature::EVENT_DESC => {
                for (attr, _) in event_descriptions(bytes)? {
                    Attr::set_clockid(&mut bytes[attr], clockid)?;
                }
            }
            feature::SAMPLE_TIME => {
                let (first, last) = self.samples.unwrap_or_default();
                put(bytes, 0, first.to_le_bytes())?;
                put(bytes, 8, last.to_le_bytes())?;
            }
            _ => {
                put(bytes, 4, clockid.to_le_bytes())?;
                put(bytes, 8, self.appendix.reference.realtime.to_le_bytes())?;
                put(bytes, 16, now.to_le_bytes())?;
            }
        }
        Ok(())
    }
}
