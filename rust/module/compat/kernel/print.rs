// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use crate::bindings;
use core::fmt::{self, Write};

/// How urgent a message is.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Level {
    Emergency = 0,
    Error = 3,
    Notice = 5,
}

/// A message, of which the part that does not fit is dropped.
struct Line {
    bytes: [u8; 512],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes.iter_mut().skip(self.length).zip(text.bytes()) {
            *place = byte;
            self.length += 1;
        }
        Ok(())
    }
}

#[doc(hidden)]
pub fn print(level: Level, message: fmt::Arguments<'_>) {
    let mut line = Line {
        bytes: [0; 512],
        length: 0,
    };
    let _ = line.write_fmt(message);
    // SAFETY: It reads `length` bytes, which are there.
    unsafe { bindings::stand_in_printk(level as i32, line.bytes.as_ptr(), line.length as i32) };
}

/// Logs an error, after the module's name.
#[macro_export]
macro_rules! pr_err {
    ($($format:tt)*) => {
        $crate::print::print($crate::print::Level::Error, ::core::format_args!($($format)*))
    };
}

/// Logs what is normal but significant, after the module's name.
#[macro_export]
macro_rules! pr_notice {
    ($($format:tt)*) => {
        $crate::print::print($crate::print::Level::Notice, ::core::format_args!($($format)*))
    };
}
