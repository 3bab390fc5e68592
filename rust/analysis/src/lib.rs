// SPDX-License-Identifier: GPL-2.0

//! The file formats and the analysis behind the `pmuclock` command. Nothing here touches the
//! running kernel.

pub mod origin;
pub mod sync;
pub mod timeline;
