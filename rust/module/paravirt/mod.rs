// SPDX-License-Identifier: GPL-2.0

//! The two ends of the page that carries a host's time to its guests. A machine may be both.

pub(crate) mod guest;
pub(crate) mod host;
mod timeline;
mod vm;
