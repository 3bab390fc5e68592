// SPDX-License-Identifier: GPL-2.0

//! `/proc/pmuclock/calibrate`, which calls empty functions so that a recorder can measure what
//! tracing a call costs. They are in C, since the function tracer does not see Rust.

mod raw;

pub(crate) use raw::run;
