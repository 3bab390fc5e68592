// SPDX-License-Identifier: GPL-2.0

//! The layout of an event, from its `format` file.

use super::{bytes, id_of};
use anyhow::{Context, Result};

/// No real event has more fields, or a longer line for one or for its name.
const MOST_FIELDS: usize = 256;
const LONGEST_LINE: usize = 512;

#[derive(Clone, Debug)]
pub struct Format {
    pub id: u16,
    pub system: String,
    pub name: String,
    /// The `common_` fields, which every event starts with, are not listed.
    pub fields: Vec<Field>,
    /// The C expression with which the kernel prints it.
    pub print: String,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub signed: bool,
    pub is_pointer: bool,
    is_array: bool,
    is_char: bool,
    /// The size of an array's elements, or `None` if they are as large as the kernel's `long`.
    element: Option<usize>,
    place: Place,
    pub offset: usize,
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
    pub fn parse(system: &str, text: &str) -> Option<Self> {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let fields = text.lines().filter(|line| line.len() <= LONGEST_LINE);
        let fields = fields.filter_map(Field::parse).take(MOST_FIELDS);
        Some(Self {
            id: value("ID: ")?.parse().ok()?,
            system: system.into(),
            name: value("name: ")
                .filter(|it| it.len() <= LONGEST_LINE)?
                .into(),
            fields: fields.filter(|f| !f.name.starts_with("common_")).collect(),
            print: value("print fmt: ").unwrap_or_default().into(),
        })
    }

    pub fn field(&self, name: &str) -> Result<&Field> {
        let field = self.fields.iter().find(|field| field.name == name);
        field.with_context(|| format!("the event {} has no field `{name}`", self.name))
    }

    /// Looks up `N` integer fields once, so that they can be read quickly from many events.
    pub fn numbers<const N: usize>(&self, names: &[&str]) -> Result<Numbers<N>> {
        let fields = names.iter().map(|name| self.field(name));
        let fields: Vec<_> = fields.collect::<Result<_>>()?;
        Ok(Numbers(
            self.id,
            std::array::from_fn(|i| Integer::of(fields[i])),
        ))
    }
}

/// The id of one kind of event, and some of its integer fields.
#[derive(Clone, Debug)]
pub struct Numbers<const N: usize>(u16, [Integer; N]);

/// Where an integer is in an event, in the form that is quickest to read.
#[derive(Clone, Copy, Debug)]
struct Integer {
    /// The start of the word that ends with it.
    word: u32,
    /// How far to shift that word to the right.
    shift: u32,
    /// The bits that are not copies of its sign, or all of them if it has one.
    mask: u64,
}

impl Integer {
    /// A field that is no integer, or lies within the common fields, is taken to lie beyond every event.
    fn of(field: &Field) -> Self {
        let is_one = !field.is_array && [1, 2, 4, 8].contains(&field.size);
        let word = field.end().checked_sub(8).filter(|_| is_one);
        let shift = 64 - 8 * field.size.clamp(1, 8) as u32;
        Self {
            word: word.map_or(u32::MAX, |word| word.try_into().unwrap_or(u32::MAX)),
            shift,
            mask: u64::MAX >> if field.signed { 0 } else { shift },
        }
    }

    #[inline(always)]
    fn read(&self, event: &[u8]) -> Option<u64> {
        let start = self.word as usize;
        let word = event.get(start..start.checked_add(8)?)?.try_into().ok()?;
        Some((i64::from_le_bytes(word) >> self.shift) as u64 & self.mask)
    }
}

impl<const N: usize> Numbers<N> {
    /// The fields' values, or `None` if `event` is of another kind.
    #[inline(always)]
    pub fn read(&self, event: &[u8]) -> Result<Option<[u64; N]>> {
        if id_of(event) != self.0 {
            return Ok(None);
        }
        let mut values = [0; N];
        for (value, integer) in values.iter_mut().zip(&self.1) {
            let number = integer.read(event);
            *value = number.context("an event is shorter than its format: the file is damaged")?;
        }
        Ok(Some(values))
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
        let is_pointer = unsized_.contains('*');
        let count = declaration[unsized_.len()..].trim_matches(['[', ']']);
        let stated = count.parse().ok().and_then(|n| size.checked_div(n));
        Some(Self {
            name: name.into(),
            is_pointer,
            element: stated
                .filter(|size| [1, 2, 4, 8].contains(size))
                .or(size_of_type(kind).filter(|_| !is_pointer)),
            signed: number("signed:") == Some(1),
            is_array: place != Place::Inline || declaration.ends_with(']'),
            is_char: kind.split([' ', '[']).any(|w| w == "char")
                && !kind.contains("unsigned")
                && !is_pointer,
            place,
            offset,
            size,
        })
    }

    pub(super) fn end(&self) -> usize {
        self.offset + self.size
    }

    /// Whether the field holds a string, which [`Self::text`] reads.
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
        Some(match self.signed {
            true => bytes::extend_sign(value, self.size),
            false => value,
        })
    }

    /// Splits this field's bytes, `array`, into numbers. `long` is the size of the kernel's `long`.
    pub fn elements<'a>(&self, array: &'a [u8], long: usize) -> impl Iterator<Item = u64> + 'a {
        let (size, signed) = (self.element.unwrap_or(long), self.signed);
        let numbers = array.chunks_exact(size).map(bytes::number);
        let width = if signed { size } else { 8 };
        numbers.map(move |number| bytes::extend_sign(number, width))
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

/// The size of a C type, or `None` for a `long`. An unknown type is read as bytes, so has size 1.
fn size_of_type(kind: &str) -> Option<usize> {
    let has = |names: &[&str]| {
        let mut words = kind.split([' ', '[']);
        words.any(|word| names.contains(&word.trim_start_matches('_')))
    };
    match () {
        () if has(&["u64", "s64", "le64", "be64", "uint64_t"]) || kind.contains("long long") => {
            Some(8)
        }
        () if has(&["long", "size_t"]) => None,
        () if has(&["u16", "s16", "le16", "be16", "uint16_t", "short"]) => Some(2),
        () if has(&["u32", "s32", "le32", "be32", "uint32_t", "int", "pid_t"]) => Some(4),
        () => Some(1),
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
    fn arrays_have_their_elements() {
        let event = b"\x04\0\x04\0\xff\xff\x02\0";
        let elements = |declaration, offset, size| {
            let field = field(declaration, offset, size);
            let elements = field.elements(field.bytes(event).unwrap(), 4);
            Vec::from_iter(elements.map(|n| n as i64))
        };
        assert_eq!(elements("mine_t a[2]", 4, 4), [-1, 2]);
        assert_eq!(elements("__s16 a[N]", 4, 4), [-1, 2]);
        assert_eq!(elements("__data_loc long[] a", 0, 4), [0x2ffff]);
        assert_eq!(elements("struct s a", 5, 3), [-1, 2, 0]);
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
