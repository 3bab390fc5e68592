// SPDX-License-Identifier: GPL-2.0

//! The event `pmuclock:sync`, read by the names in Documentation/sync-records.md.

use crate::{
    file, ring,
    tracefs::{Format, Instance},
};
use anyhow::Result;

pub const EVENT: &str = "pmuclock/sync";

pub const REQUESTED: u8 = 0;
pub const TICK: u8 = 1;
pub const SWITCH: u8 = 2;
pub const IDLE_BEGINS: u8 = 3;
pub const IDLE_ENDS: u8 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub format: u8,
    pub reason: u8,
    pub flags: u16,
    pub seq: u32,
    pub raw: u64,
    pub offset: u64,
    pub step: u64,
    pub mono: u64,
    pub span: u64,
    pub mono_raw: u64,
    pub kvm_host: u64,
    pub counter: u64,
}

impl Record {
    /// Gives `None` for another event.
    pub fn parse(format: &Format, record: &ring::Record) -> Result<Option<Self>> {
        if record.id() != format.id()? {
            return Ok(None);
        }
        let field = |name| record.wide_field(format.offset(name)?);
        Ok(Some(Self {
            format: field("format")? as u8,
            reason: field("reason")? as u8,
            flags: field("flags")? as u16,
            seq: field("seq")? as u32,
            raw: field("raw")?,
            offset: field("offset")?,
            step: field("step")?,
            mono: field("mono")?,
            span: field("span")?,
            mono_raw: field("mono_raw")?,
            kvm_host: field("kvm_host")?,
            counter: field("counter")?,
        }))
    }
}

pub fn request() -> Result<()> {
    file::write("/proc/pmuclock/sync", "\n")
}

/// Enables the event in `instance`, and gives each CPU its first record.
pub fn start(instance: &Instance) -> Result<()> {
    instance.enable(EVENT)?;
    request()
}

/// Consumes a CPU's records.
pub fn records(instance: &Instance, cpu: usize) -> Result<Vec<Record>> {
    let format = Format::of(EVENT)?;
    let records = instance.records(cpu)?;
    records
        .iter()
        .filter_map(|record| Record::parse(&format, record).transpose())
        .collect()
}
