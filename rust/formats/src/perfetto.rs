// SPDX-License-Identifier: GPL-2.0

//! Perfetto's trace format: a sequence of protobuf `TracePacket`s, here of tracks and track events.
//! The field numbers are those of protos/perfetto/trace/, which never change.

use crate::protobuf::Message;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::{fmt, io::Write};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Lane {
    /// What runs on a CPU.
    Cpu(u32),
    Frequency(u32),
    /// The exits of a guest's CPU, and the id of the host's thread that runs it.
    Vcpu(u32, u32),
    /// A task's id. Its CPU is there too if each CPU needs a track, as the idle tasks do.
    Task(u32, Option<u32>),
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Track {
    /// An index into the names that [`Perfetto::new`] was given.
    pub machine: usize,
    /// The recording, and the buffer in it. Slices from two of these may overlap without nesting,
    /// so each needs tracks of its own.
    pub source: (usize, usize),
    pub lane: Lane,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Begin,
    /// Ends the track's latest open slice.
    End,
    Instant,
    Counter(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    Address(u64),
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unsigned(number) => number.fmt(f),
            Self::Signed(number) => number.fmt(f),
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

/// One end of an arrow. Its two ends have the same number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrow {
    From(u64),
    To(u64),
}

/// Something that happens on a track. It becomes one of Perfetto's track events.
pub struct Entry<'a> {
    pub ns: u64,
    pub track: Track,
    /// A profile may not say on which CPU a sample was taken.
    pub cpu: Option<u32>,
    /// For a [`Lane::Task`], the task's name.
    pub command: &'a str,
    pub phase: Phase,
    pub category: &'static str,
    pub name: &'a str,
    pub notes: &'a [(&'a str, Value)],
    pub arrow: Option<Arrow>,
}

impl Entry<'_> {
    /// An entry with no name and no notes.
    pub fn new(ns: u64, track: Track, cpu: Option<u32>, phase: Phase) -> Self {
        Self {
            ns,
            track,
            cpu,
            command: "",
            phase,
            category: "",
            name: "",
            notes: &[],
            arrow: None,
        }
    }
}

const TRACE_PACKET: u64 = 1;

mod packet {
    pub const TIMESTAMP: u64 = 8;
    pub const SEQUENCE_ID: u64 = 10;
    pub const TRACK_EVENT: u64 = 11;
    pub const TRACK_DESCRIPTOR: u64 = 60;
}

mod descriptor {
    pub const UUID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const PARENT_UUID: u64 = 5;
    pub const COUNTER: u64 = 8;
    /// In the counter's own descriptor.
    pub const UNIT_NAME: u64 = 6;
}

mod event {
    pub const ANNOTATION: u64 = 4;
    pub const TYPE: u64 = 9;
    pub const TRACK_UUID: u64 = 11;
    pub const CATEGORY: u64 = 22;
    pub const NAME: u64 = 23;
    pub const DOUBLE_COUNTER_VALUE: u64 = 44;
    pub const FLOW: u64 = 47;
    pub const TERMINATING_FLOW: u64 = 48;
}

mod annotation {
    pub const UNSIGNED: u64 = 3;
    pub const SIGNED: u64 = 4;
    pub const STRING: u64 = 6;
    pub const POINTER: u64 = 7;
    pub const NAME: u64 = 10;
}

pub struct Perfetto<W> {
    out: W,
    message: Message,
    /// How many machines there are. The tracks that group them have the uuids from 1 to this.
    machines: u64,
    tracks: FxHashMap<Track, u64>,
}

impl<W: Write> Perfetto<W> {
    pub fn new(out: W, machines: &[String]) -> Result<Self> {
        let mut perfetto = Self {
            out,
            message: Message::default(),
            machines: machines.len() as u64,
            tracks: FxHashMap::default(),
        };
        for (uuid, name) in (1..).zip(machines) {
            perfetto.packet(None, packet::TRACK_DESCRIPTOR, |track| {
                track.number(descriptor::UUID, uuid);
                track.bytes(descriptor::NAME, name);
            })?;
        }
        Ok(perfetto)
    }

    fn packet(
        &mut self,
        ns: Option<u64>,
        field: u64,
        fill: impl FnOnce(&mut Message),
    ) -> Result<()> {
        self.message.clear();
        self.message.nested(TRACE_PACKET, |packet| {
            if let Some(ns) = ns {
                packet.number(packet::TIMESTAMP, ns);
            }
            packet.number(packet::SEQUENCE_ID, 1).nested(field, fill);
        });
        Ok(self.out.write_all(self.message.as_ref())?)
    }

    /// The uuid of an entry's track. A new track gets its descriptor written first.
    fn uuid(&mut self, entry: &Entry) -> Result<u64> {
        if let Some(&uuid) = self.tracks.get(&entry.track) {
            return Ok(uuid);
        }
        let uuid = self.machines + 1 + self.tracks.len() as u64;
        self.tracks.insert(entry.track, uuid);
        let name = match entry.track.lane {
            Lane::Cpu(cpu) => format!("CPU {cpu}"),
            Lane::Frequency(cpu) => format!("CPU {cpu} frequency"),
            Lane::Vcpu(cpu, tid) => format!("vCPU {cpu} on host thread {tid}"),
            Lane::Task(tid, None) => format!("{} {tid}", entry.command),
            Lane::Task(tid, Some(cpu)) => format!("{} {tid} on CPU {cpu}", entry.command),
        };
        self.packet(None, packet::TRACK_DESCRIPTOR, |track| {
            track.number(descriptor::UUID, uuid);
            track.bytes(descriptor::NAME, name);
            track.number(descriptor::PARENT_UUID, 1 + entry.track.machine as u64);
            if let Lane::Frequency(_) = entry.track.lane {
                track.nested(descriptor::COUNTER, |counter| {
                    counter.bytes(descriptor::UNIT_NAME, "MHz");
                });
            }
        })?;
        Ok(uuid)
    }

    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let uuid = self.uuid(entry)?;
        self.packet(Some(entry.ns), packet::TRACK_EVENT, |out| {
            out.number(event::TRACK_UUID, uuid);
            match entry.phase {
                Phase::Begin => out.number(event::TYPE, 1),
                Phase::End => out.number(event::TYPE, 2),
                Phase::Instant => out.number(event::TYPE, 3),
                Phase::Counter(value) => out
                    .number(event::TYPE, 4)
                    .fixed(event::DOUBLE_COUNTER_VALUE, value.to_bits()),
            };
            if let Phase::Begin | Phase::Instant = entry.phase {
                out.bytes(event::CATEGORY, entry.category)
                    .bytes(event::NAME, entry.name);
                if let Some(cpu) = entry.cpu {
                    annotate(out, "on_cpu", &Value::Unsigned(cpu.into()));
                }
            }
            for (name, value) in entry.notes {
                annotate(out, name, value);
            }
            match entry.arrow {
                Some(Arrow::From(id)) => out.fixed(event::FLOW, id),
                Some(Arrow::To(id)) => out.fixed(event::TERMINATING_FLOW, id),
                None => out,
            };
        })
    }
}

fn annotate(event: &mut Message, name: &str, value: &Value) {
    event.nested(event::ANNOTATION, |out| {
        out.bytes(annotation::NAME, name);
        match value {
            Value::Unsigned(number) => out.number(annotation::UNSIGNED, *number),
            Value::Signed(number) => out.number(annotation::SIGNED, *number as u64),
            Value::Address(address) => out.number(annotation::POINTER, *address),
            Value::Text(text) => out.bytes(annotation::STRING, text),
        };
    });
}
