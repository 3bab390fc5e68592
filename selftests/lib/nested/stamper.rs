// SPDX-License-Identifier: GPL-2.0

//! Taking stamps in each of the ways that users do.

use crate::{
    clock::{self, Device},
    cpu,
    library::{self, Mode, Reader},
    perf::{Attr, Event, Ring},
    tracefs::{blank, Instance},
};
use anyhow::Result;
use nix::{libc, sys::prctl, time::ClockId};
use serde::{Deserialize, Serialize};
use std::{fs::File, io::Write};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Way {
    /// `clock_gettime`
    Read,
    /// A direct read by the library, where that has the clock.
    Library,
    /// A record of `trace_marker_raw`.
    Ftrace,
    /// A sample of the tracepoint `task_rename`.
    Perf,
}

impl Way {
    pub const ALL: [Self; 4] = [Self::Read, Self::Library, Self::Ftrace, Self::Perf];
}

enum Source {
    Read(ClockId),
    Library(Reader),
    // The file comes first, as it must close before its instance can go.
    Ftrace(File, Instance),
    Perf(Ring, #[allow(dead_code)] Event),
}

/// For a thread that stays on one CPU.
pub struct Stamper {
    source: Source,
    stamps: Vec<u64>,
    _device: Option<Device>,
}

impl Stamper {
    /// How many stamps the buffers are sure to hold between calls of [`Self::gather`].
    pub const CAPACITY: u64 = 4096;

    /// `clock` is `mono_raw`, or one of the module's.
    pub fn new(way: Way, clock: &str) -> Result<Self> {
        let device = (clock != "mono_raw").then(|| Device::open(clock));
        let device = device.transpose()?;
        let id = device
            .as_ref()
            .map_or(libc::CLOCK_MONOTONIC_RAW, Device::id);
        let source = match way {
            Way::Library if device.is_some() => Source::Library(Reader::open(clock)?),
            Way::Read | Way::Library => Source::Read(ClockId::from_raw(id)),
            Way::Ftrace => {
                let instance = Instance::on(clock)?;
                Source::Ftrace(instance.raw_marker()?, instance)
            }
            Way::Perf => {
                let attr = Attr::tracepoint("task/task_rename")?;
                let event = attr.period(1).clock(id).on_thread()?;
                Source::Perf(event.ring()?, event)
            }
        };
        Ok(Self {
            source,
            stamps: Vec::new(),
            _device: device,
        })
    }

    pub fn stamp(&mut self) -> Result<()> {
        match &mut self.source {
            Source::Read(id) => self.stamps.push(clock::read(*id)?),
            Source::Library(reader) => self.stamps.push(reader.read()?),
            Source::Ftrace(marker, _) => marker.write_all(&blank())?,
            Source::Perf(..) => prctl::set_name(c"stamper")?,
        }
        Ok(())
    }

    /// Empties the kernel's buffers, and gives every stamp so far.
    pub fn gather(&mut self) -> Result<&[u64]> {
        match &mut self.source {
            Source::Read(_) => {}
            Source::Library(reader) => library::expect_mode(reader, Mode::Direct)?,
            Source::Ftrace(_, instance) => self.stamps.extend(instance.stamps(cpu::current()?)?),
            Source::Perf(ring, _) => self.stamps.extend(ring.records()?.iter().map(|r| r.stamp)),
        }
        Ok(&self.stamps)
    }
}
