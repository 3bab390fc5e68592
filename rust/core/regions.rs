// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a program reports its named regions to the module, as Documentation/regions.md specifies it.

use core::ffi::CStr;

/// The file. The first `u64` of a mapping of it is non-zero while anything records regions.
pub const PATH: &CStr = c"/proc/pmuclock/regions";
/// The library refuses any other.
pub const VERSION: u32 = 1;
/// The ioctl that returns the module's [`VERSION`]: `_IO(0xdc, 0x10)`.
pub const IOCTL_VERSION: u32 = 0xdc10;
/// The ioctl that takes a [`Report`]: `_IOW(0xdc, 0x11, Report)`.
pub const IOCTL_REPORT: u32 = 0x4080_dc11;
/// The longest name, in bytes.
pub const MAX_NAME: usize = 127;

/// That a region begins or ends. The first byte is 1 or 0 for that, and the name fills the rest or
/// ends at a zero.
#[repr(transparent)]
pub struct Report(pub [u8; 1 + MAX_NAME]);

impl Report {
    /// A name that is too long is cut, between characters if it is UTF-8.
    pub fn new(begins: bool, name: &[u8]) -> Self {
        let is_inside_character = |at: usize| name.get(at).is_some_and(|byte| byte >> 6 == 0b10);
        let end = (MAX_NAME - 3..=MAX_NAME).rfind(|&at| !is_inside_character(at));
        let length = name.len().min(end.unwrap_or(MAX_NAME));
        let mut bytes = [0; 1 + MAX_NAME];
        bytes[0] = begins.into();
        bytes[1..=length].copy_from_slice(&name[..length]);
        Self(bytes)
    }

    /// Whether the region begins, and its name, or `None` if the first byte is unknown. Control
    /// characters become `?`, so that no user can forge a line of a printed trace.
    ///
    /// It does the same work for any name, eight bytes at a time, because a recorder measures what a
    /// report costs with a name of its own.
    pub fn read(&mut self) -> Option<(bool, &[u8])> {
        const EACH: u64 = u64::MAX / 0xff;
        let begins @ (0 | 1) = core::mem::replace(&mut self.0[0], b'?') else {
            return None;
        };
        let mut end = self.0.len();
        for (index, bytes) in self.0.chunks_exact_mut(8).enumerate().rev() {
            let word = u64::from_le_bytes((&*bytes).try_into().ok()?);
            // The top bit of each byte that is less than `limit`, which is at most 0x80.
            let below = |limit: u64| {
                !((word & (0x7f * EACH)) + (0x80 - limit) * EACH) & !word & (0x80 * EACH)
            };
            if below(1) != 0 {
                end = 8 * index + below(1).trailing_zeros() as usize / 8;
            }
            let controls = ((below(0x20) | (below(0x80) & !below(0x7f))) >> 7) * 0xff;
            let clean = (word & !controls) | ((u64::from(b'?') * EACH) & controls);
            bytes.copy_from_slice(&clean.to_le_bytes());
        }
        Some((begins == 1, self.0.get(1..end)?))
    }
}
