// SPDX-License-Identifier: GPL-2.0

//! pprof's format: one gzipped protobuf message, with the field numbers of its profile.proto.
//! Each path becomes a sample, which has a value for each counter.

use super::{printable, tree::Tree};
use miniz_oxide::deflate::compress_to_vec;
use pmuclock_formats::protobuf::Message;

const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
const COMMENT: u64 = 13;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

// The fields of the messages inside it.
const ID: u64 = 1;
const TYPE_NAME: u64 = 1;
const TYPE_UNIT: u64 = 2;
const SAMPLE_LOCATION: u64 = 1;
const SAMPLE_VALUE: u64 = 2;
const MAPPING_HAS_FUNCTIONS: u64 = 7;
const LOCATION_MAPPING: u64 = 2;
const LOCATION_LINE: u64 = 4;
const LINE_FUNCTION: u64 = 1;
const FUNCTION_NAME: u64 = 2;

/// All locations are in this mapping, which tells a reader that it need not look for symbols.
const THE_MAPPING: u64 = 1;

pub fn write(tree: &Tree) -> Vec<u8> {
    let (stacks, mut profile) = (&tree.stacks, Message::default());
    // A string is given by its index in the table, whose first entry must be empty.
    let mut strings = vec![String::new()];
    let mut string = |text: &str| {
        strings.push(printable(text));
        strings.len() as u64 - 1
    };

    for (column, counter) in tree.counters.iter().enumerate() {
        let (name, unit) = (string(counter), string(unit_of(counter)));
        let mut value_type = Message::default();
        value_type.number(TYPE_NAME, name).number(TYPE_UNIT, unit);
        profile.bytes(SAMPLE_TYPE, &value_type);
        if column == tree.chosen {
            profile.bytes(PERIOD_TYPE, &value_type).number(PERIOD, 1);
            profile.number(DEFAULT_SAMPLE_TYPE, name);
        }
    }
    profile.nested(MAPPING, |it| {
        it.number(ID, THE_MAPPING).number(MAPPING_HAS_FUNCTIONS, 1);
    });
    // Each function has one location, with the same id. An id cannot be 0, and neither can the
    // index of any function but the root's, which no sample has.
    for (id, function) in (0..).zip(&stacks.functions).skip(1) {
        profile.nested(FUNCTION, |it| {
            it.number(ID, id)
                .number(FUNCTION_NAME, string(&function.name));
        });
        profile.nested(LOCATION, |it| {
            it.number(ID, id).number(LOCATION_MAPPING, THE_MAPPING);
            it.nested(LOCATION_LINE, |line| {
                line.number(LINE_FUNCTION, id);
            });
        });
    }
    for node in 0..stacks.nodes.len() {
        let values = (0..tree.counters.len()).map(|column| stacks.own(column, node));
        if values.clone().any(|value| value > 0) {
            profile.nested(SAMPLE, |it| {
                for frame in stacks.upward(node) {
                    it.number(SAMPLE_LOCATION, stacks.nodes[frame].function as u64);
                }
                for value in values {
                    it.number(SAMPLE_VALUE, value.min(i64::MAX as u64));
                }
            });
        }
    }
    let warnings = tree.warnings.iter().map(|it| format!("Warning: {it}."));
    for comment in tree.captions.iter().cloned().chain(warnings) {
        profile.number(COMMENT, string(&comment));
    }
    for text in strings {
        profile.bytes(STRING_TABLE, text);
    }
    gzip(profile.as_ref())
}

/// Compresses `bytes` in the format of RFC 1952.
fn gzip(bytes: &[u8]) -> Vec<u8> {
    // The magic number, the method "deflate", no flags, no time, and the system "Unix".
    let header = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
    let trailer = [crc32fast::hash(bytes), bytes.len() as u32].map(u32::to_le_bytes);
    [
        &header,
        &compress_to_vec(bytes, 6)[..],
        trailer.as_flattened(),
    ]
    .concat()
}

/// perf's two software clocks count time. Every other event is a plain count.
fn unit_of(counter: &str) -> &'static str {
    match counter.split([':', '/']).next() {
        Some("cpu-clock" | "task-clock") => "nanoseconds",
        _ => "count",
    }
}
