// SPDX-License-Identifier: GPL-2.0

//! Turns the records of a recording into calls, costs and timelines. Nothing here touches the running
//! kernel.

mod arguments;
pub mod calls;
pub mod convert;
pub mod export;
pub mod guests;
pub mod overhead;
pub mod samples;
pub mod slowest;
pub mod stacks;
pub mod summary;
pub mod timeline;
