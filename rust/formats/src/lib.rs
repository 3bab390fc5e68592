// SPDX-License-Identifier: GPL-2.0

//! The file formats that pmuclock reads and writes: from bytes to records, and back.

pub mod jitdump;
pub mod origin;
pub mod perf;
pub mod perfetto;
pub mod protobuf;
pub mod roster;
pub mod sync;
pub mod tracedat;
