// SPDX-License-Identifier: GPL-2.0

//! The layout of an event, from its `format` file.

use super::bytes;
use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Format {
    pub id: u16,
    pub system: String,
    pub name: String,
    /// Its own fields, without the `common_` ones.
    pub fields: Vec<Field>,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub signed: bool,
    is_array: bool,
    is_char: bool,
    place: Place,
    offset: usize,
    size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Inline,
    /// From the field's offset to the end of the event.
    Rest,
    /// The field holds a length, and an offset from the event's start.
    Absolute,
    /// The field holds a length, and an offset from its own end.
    Relative,
}

impl Format {
    pub(super) fn parse(system: &str, text: String) -> Option<Self> {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let fields = text.lines().filter_map(Field::parse);
        Some(Self {
            id: value("ID: ")?.parse().ok()?,
            system: system.into(),
            name: value("name: ")?.into(),
            fields: fields.filter(|f| !f.name.starts_with("common_")).collect(),
            text,
        })
    }

    pub fn field(&self, name: &str) -> Result<&Field> {
        let field = self.fields.iter().find(|field| field.name == name);
        field.with_context(|| format!("the event {} has no field `{name}`", self.name))
    }
}

impl Field {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?.strip_prefix("field:")?;
        let mut number = |key| parts.next()?.strip_prefix(key)?.parse::<u32>().ok();
        let (offset, size) = (number("offset:")? as usize, number("size:")? as usize);
        let unsized_ = match declaration.ends_with(']') {
            true => declaration.rsplit_once('[')?.0,
            false => declaration,
        };
        let (kind, name) = unsized_.rsplit_once([' ', '*'])?;
        let place = match size {
            0 => Place::Rest,
            _ if kind.starts_with("__data_loc") => Place::Absolute,
            _ if kind.starts_with("__rel_loc") => Place::Relative,
            _ => Place::Inline,
        };
        Some(Self {
            name: name.into(),
            signed: number("signed:") == Some(1),
            is_array: place != Place::Inline || declaration.ends_with(']'),
            is_char: kind.split([' ', '[']).any(|w| w == "char") && !kind.contains("unsigned"),
            place,
            offset,
            size,
        })
    }

    pub(super) fn end(&self) -> usize {
        self.offset + self.size
    }

    /// Whether [`Self::text`] is the way to read it.
    pub fn is_text(&self) -> bool {
        self.is_array && self.is_char
    }

    /// An integer's value, extended by its sign if it has one.
    #[inline(always)]
    pub fn number(&self, event: &[u8]) -> Option<u64> {
        if self.is_array {
            return None;
        }
        let value = match *event.get(self.offset..self.end())? {
            [a, b, c, d, e, f, g, h] => return Some(u64::from_le_bytes([a, b, c, d, e, f, g, h])),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a] => u64::from(a),
            _ => return None,
        };
        let spare = 64 - 8 * self.size;
        Some(match self.signed {
            true => ((value << spare) as i64 >> spare) as u64,
            false => value,
        })
    }

    pub fn bytes<'a>(&self, event: &'a [u8]) -> Option<&'a [u8]> {
        let own = event.get(self.offset..self.end())?;
        let base = match self.place {
            Place::Inline => return Some(own),
            Place::Rest => return event.get(self.offset..),
            Place::Absolute => 0,
            Place::Relative => self.end(),
        };
        let word = u32::from_le_bytes(own.try_into().ok()?) as usize;
        event.get(base + (word & 0xffff)..)?.get(..word >> 16)
    }

    pub fn text(&self, event: &[u8]) -> Option<String> {
        self.bytes(event).map(bytes::text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(declaration: &str, offset: u32, size: u32) -> Field {
        let line = format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:1;");
        Field::parse(&line).unwrap()
    }

    #[test]
    fn strings_are_found_wherever_they_lie() {
        let event = b"\x08\0\x03\0\x03\0\x02\0ab\0c\0";
        let text = |declaration, offset, size| {
            let field = field(declaration, offset, size);
            assert!(field.is_text() && field.name == "s");
            field.text(event).unwrap()
        };
        assert_eq!(text("__data_loc char[] s", 0, 4), "ab");
        assert_eq!(text("__rel_loc char[] s", 4, 4), "c");
        assert_eq!(text("char s[N + 1]", 8, 2), "ab");
        assert_eq!(text("char s[]", 9, 0), "b");
    }

    #[test]
    fn numbers_keep_their_sign_and_their_bounds() {
        assert_eq!(
            field("short n", 0, 2).number(b"\xfe\xff"),
            Some(-2i64 as u64)
        );
        assert_eq!(field("short n", 1, 2).number(b"\xfe\xff"), None);
        assert_eq!(field("const char *p", 0, 8).name, "p");
    }
}
