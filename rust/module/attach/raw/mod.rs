// SPDX-License-Identifier: GPL-2.0

//! The kprobes on ftrace and perf, and the bookkeeping that keeps the module loaded under them.

#![allow(unsafe_code)]

pub(super) mod ftrace;
mod instance;
pub(super) mod perf;
pub(super) mod selection;
pub(super) mod trial;
