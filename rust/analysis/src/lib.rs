// SPDX-License-Identifier: GPL-2.0

//! The file formats and the analysis behind the `pmuclock` command. Nothing here touches the
//! running kernel.

pub mod calls;
pub mod convert;
pub mod export;
pub mod origin;
pub mod overhead;
pub mod perf;
pub mod summary;
pub mod sync;
pub mod timeline;
pub mod tracedat;
