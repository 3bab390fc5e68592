// SPDX-License-Identifier: GPL-2.0

//! Programs' named regions, which they report through `/proc/pmuclock/regions` and which become the
//! trace event `pmuclock:region`. Documentation/regions.md specifies the file.
//!
//! Any user may open it: it shows only whether regions are being recorded, and gives no counts. An
//! open or a mapping does not keep the module loaded, since a program may hold both for months.
//! After an unload its mapping stays zero, and procfs fails its ioctls.

mod raw;

pub(crate) use raw::{is_enabled, reported, Regions};
