// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arithmetic of pmuclock, apart from any kernel or hardware.
//!
//! The same files compile into the module, the library and the tests. They use `core`'s atomics
//! and not the kernel's, whose operations are calls into C and so unfit for a clock's read path.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod clocks;
pub mod counter;
pub mod counts;
pub mod holdover;
pub mod line;
pub mod order;
pub mod page;
pub mod regions;
pub mod thread;
pub mod user;
