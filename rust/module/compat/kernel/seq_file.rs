// SPDX-License-Identifier: GPL-2.0

//! Files whose text is made as they are read.

use crate::bindings;
use crate::types::Opaque;
use core::fmt;

/// # Invariants
///
/// This thread has the file to itself.
#[repr(transparent)]
pub struct SeqFile(Opaque<bindings::seq_file>);

impl SeqFile {
    /// # Safety
    ///
    /// `file` must be valid, and this thread's alone, for as long as the result is used.
    pub unsafe fn from_raw<'a>(file: *mut bindings::seq_file) -> &'a Self {
        // SAFETY: By the caller's promise, and the type is transparent.
        unsafe { &*file.cast() }
    }

    #[doc(hidden)]
    pub fn call_printf(&self, text: fmt::Arguments<'_>) {
        let _ = fmt::write(&mut &*self, text);
    }
}

/// The kernel notes an overflow in the file, and starts again with a larger buffer.
impl fmt::Write for &SeqFile {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: By the invariant, and it reads only the text.
        unsafe { bindings::seq_write(self.0.get(), text.as_ptr().cast(), text.len()) };
        Ok(())
    }
}

/// Adds text to a [`SeqFile`].
#[macro_export]
macro_rules! seq_print {
    ($file:expr, $($format:tt)+) => { $file.call_printf(::core::format_args!($($format)+)) };
}
