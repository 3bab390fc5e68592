// SPDX-License-Identifier: GPL-2.0

//! Writes protobuf's wire format, in which both Perfetto's traces and pprof's profiles are stored.

/// A protobuf message.
#[derive(Default)]
pub struct Message(Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    pub fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3);
        self.varint(value);
        self
    }

    /// Writes a `fixed64`, or the bits of a `double`.
    pub fn fixed(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint((field << 3) | 1);
        self.0.extend(value.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, field: u64, value: impl AsRef<[u8]>) -> &mut Self {
        self.varint((field << 3) | 2);
        self.varint(value.as_ref().len() as u64);
        self.0.extend(value.as_ref());
        self
    }

    pub fn nested(&mut self, field: u64, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.varint((field << 3) | 2);
        let start = self.0.len();
        fill(self);
        // The length goes in front, once it is known.
        let length = self.0.len() - start;
        self.varint(length as u64);
        let shift = self.0.len() - start - length;
        self.0[start..].rotate_right(shift);
        self
    }
}
