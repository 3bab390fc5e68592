// SPDX-License-Identifier: GPL-2.0

//! Perfetto's trace format: a sequence of protobuf `TracePacket`s, here of tracks and track events.
//! The field numbers are those of protos/perfetto/trace/, which never change.

use super::{Entry, Lane, Phase, Sink, Track, Value};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::io::Write;

/// A protobuf message.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3);
        self.varint(value);
        self
    }

    fn double(&mut self, field: u64, value: f64) -> &mut Self {
        self.varint((field << 3) | 1);
        self.0.extend(value.to_le_bytes());
        self
    }

    fn bytes(&mut self, field: u64, value: impl AsRef<[u8]>) -> &mut Self {
        self.varint((field << 3) | 2);
        self.varint(value.as_ref().len() as u64);
        self.0.extend(value.as_ref());
        self
    }

    fn nested(&mut self, field: u64, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.varint((field << 3) | 2);
        let start = self.0.len();
        fill(self);
        // The length goes in front, once it is known.
        let length = self.0.len() - start;
        self.varint(length as u64);
        let shift = self.0.len() - start - length;
        self.0[start..].rotate_right(shift);
        self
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
    /// The machines' groups have the uuids from 1 to this.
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
                track
                    .number(descriptor::UUID, uuid)
                    .bytes(descriptor::NAME, name);
            })?;
        }
        Ok(perfetto)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }

    fn packet(
        &mut self,
        ns: Option<u64>,
        field: u64,
        fill: impl FnOnce(&mut Message),
    ) -> Result<()> {
        self.message.0.clear();
        self.message.nested(TRACE_PACKET, |packet| {
            if let Some(ns) = ns {
                packet.number(packet::TIMESTAMP, ns);
            }
            packet.number(packet::SEQUENCE_ID, 1).nested(field, fill);
        });
        Ok(self.out.write_all(&self.message.0)?)
    }

    /// Describes the entry's track, the first time.
    fn uuid(&mut self, entry: &Entry) -> Result<u64> {
        if let Some(&uuid) = self.tracks.get(&entry.track) {
            return Ok(uuid);
        }
        let (uuid, lane) = (
            self.machines + 1 + self.tracks.len() as u64,
            entry.track.lane,
        );
        self.tracks.insert(entry.track, uuid);
        let name = match lane {
            Lane::Cpu(cpu) => format!("CPU {cpu}"),
            Lane::Frequency(cpu) => format!("CPU {cpu} frequency"),
            Lane::Task(tid, None) => format!("{} {tid}", entry.command),
            Lane::Task(tid, Some(cpu)) => format!("{} {tid} on CPU {cpu}", entry.command),
        };
        self.packet(None, packet::TRACK_DESCRIPTOR, |track| {
            track
                .number(descriptor::UUID, uuid)
                .bytes(descriptor::NAME, name);
            track.number(descriptor::PARENT_UUID, 1 + entry.track.machine as u64);
            if let Lane::Frequency(_) = lane {
                track.nested(descriptor::COUNTER, |counter| {
                    counter.bytes(descriptor::UNIT_NAME, "MHz");
                });
            }
        })?;
        Ok(uuid)
    }
}

impl<W: Write> Sink for Perfetto<W> {
    fn add(&mut self, entry: &Entry) -> Result<()> {
        let uuid = self.uuid(entry)?;
        self.packet(Some(entry.ns), packet::TRACK_EVENT, |out| {
            out.number(event::TRACK_UUID, uuid);
            match entry.phase {
                Phase::Begin => out.number(event::TYPE, 1),
                Phase::End => out.number(event::TYPE, 2),
                Phase::Instant => out.number(event::TYPE, 3),
                Phase::Counter(value) => out
                    .number(event::TYPE, 4)
                    .double(event::DOUBLE_COUNTER_VALUE, value),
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
