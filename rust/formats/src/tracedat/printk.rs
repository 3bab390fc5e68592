// SPDX-License-Identifier: GPL-2.0

//! The text of `trace_printk`, whose events hold only a format's address and its arguments, packed
//! as by `vbin_printf` in lib/vsprintf.c.

use super::{bytes, Event, TraceDat};
use rustc_hash::FxHashMap;

/// A wider field is cut to this, so that a damaged file cannot ask for much memory.
const WIDEST: usize = 256;

/// Reads `printk_formats`, whose lines are `0xADDRESS : "TEXT"`.
pub(super) fn strings(table: &str) -> FxHashMap<u64, String> {
    let entry = |line: &str| {
        let (address, text) = line.strip_prefix("0x")?.split_once(" : \"")?;
        let text = text.strip_suffix('"')?.replace("\\n", "\n");
        let text = text.replace("\\t", "\t").replace("\\\"", "\"");
        Some((u64::from_str_radix(address, 16).ok()?, text))
    };
    table.lines().filter_map(entry).collect()
}

impl TraceDat {
    /// What a `print`, `bputs` or `bprint` event says.
    pub fn printed(&self, event: &Event) -> Option<String> {
        let format = event.format()?;
        match format.name.as_str() {
            "bputs" => self.string_at(event.number("str")?).map(Into::into),
            "bprint" => {
                let mut arguments = Arguments {
                    bytes: event.data.get(format.field("buf").ok()?.offset..)?,
                    at: 0,
                    long: self.long,
                };
                let name = |address| self.symbols.containing(address).into();
                arguments.print(self.string_at(event.number("fmt")?)?, name)
            }
            _ => event.text("buf"),
        }
    }
}

struct Arguments<'a> {
    bytes: &'a [u8],
    at: usize,
    long: usize,
}

impl Arguments<'_> {
    fn number(&mut self, size: usize) -> Option<u64> {
        let start = self.at.next_multiple_of(size.min(4));
        self.at = start + size;
        Some(bytes::number(self.bytes.get(start..self.at)?))
    }

    fn string(&mut self) -> Option<String> {
        let rest = self.bytes.get(self.at..)?;
        self.at += rest.iter().position(|&byte| byte == 0)? + 1;
        Some(bytes::text(rest))
    }

    /// A width or a precision, which `*` takes from the arguments.
    fn count(&mut self, format: &mut &str) -> Option<usize> {
        let count = match take(format, |c| c == '*') {
            "" => take(format, |c| c.is_ascii_digit()).parse().ok()?,
            _ => (self.number(4)? as i32).unsigned_abs() as usize,
        };
        Some(count.min(WIDEST))
    }

    fn print(&mut self, mut format: &str, name: impl Fn(u64) -> String) -> Option<String> {
        let mut out = String::new();
        while let Some((literal, rest)) = format.split_once('%') {
            out += literal;
            format = rest;
            let flags = take(&mut format, |c| "-+ #0".contains(c));
            let width = self.count(&mut format).unwrap_or(0);
            let has_precision = !take(&mut format, |c| c == '.').is_empty();
            let precision = has_precision.then(|| self.count(&mut format).unwrap_or(0));
            let size = match take(&mut format, |c| "hlLzZt".contains(c)) {
                "" => 4,
                "hh" => 1,
                "h" => 2,
                "ll" | "L" => 8,
                _ => self.long,
            };
            let conversion = format.chars().next()?;
            format = &format[conversion.len_utf8()..];
            let (prefix, mut body) = match conversion {
                '%' => ("", "%".into()),
                'c' => ("", char::from(self.number(1)? as u8).into()),
                's' => {
                    let most = precision.unwrap_or(usize::MAX);
                    ("", self.string()?.chars().take(most).collect())
                }
                'p' => match take(&mut format, |c| c.is_ascii_alphanumeric()).get(..1) {
                    Some("S" | "s" | "F" | "f") => ("", name(self.number(self.long)?)),
                    None | Some("x" | "K" | "e") => {
                        ("0x", format!("{:x}", self.number(self.long)?))
                    }
                    // The kernel has already printed what the pointer leads to.
                    _ => ("", self.string()?),
                },
                _ => integer(conversion, self.number(size)?, size, flags)?,
            };
            if "diuxXo".contains(conversion) {
                let zeros = flags.contains('0') && !flags.contains('-');
                let filled = width.saturating_sub(prefix.len());
                let digits = precision.unwrap_or(if zeros { filled } else { 0 });
                body = format!("{body:0>digits$}");
            }
            let text = format!("{prefix}{body}");
            out += &match flags.contains('-') {
                true => format!("{text:<width$}"),
                false => format!("{text:>width$}"),
            };
        }
        Some(out + format)
    }
}

/// Formats an integer as a prefix, which is its sign or the mark of its base, and its digits.
fn integer(
    conversion: char,
    bits: u64,
    size: usize,
    flags: &str,
) -> Option<(&'static str, String)> {
    let signed = bytes::extend_sign(bits, size) as i64;
    let flagged = |flag, prefix| if flags.contains(flag) { prefix } else { "" };
    Some(match conversion {
        'd' | 'i' if signed < 0 => ("-", signed.unsigned_abs().to_string()),
        'd' | 'i' => (flagged('+', "+"), signed.to_string()),
        'u' => ("", bits.to_string()),
        'x' => (flagged('#', "0x"), format!("{bits:x}")),
        'X' => (flagged('#', "0X"), format!("{bits:X}")),
        'o' => (flagged('#', "0"), format!("{bits:o}")),
        _ => return None,
    })
}

/// Takes the characters at the start of `text` that are `wanted`.
fn take<'a>(text: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

#[cfg(test)]
mod tests {
    #[test]
    fn arguments_are_unpacked_as_the_kernel_packed_them() {
        let print = |format| {
            let bytes = b"\xfe\xff\xff\xffab\0z\x1f\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\x001.2.3.4\0";
            let (at, long) = (0, 8);
            super::Arguments { bytes, at, long }.print(format, |address| format!("f{address}"))
        };
        let text = print("%04d|%-3s|%c|%#6lx|%pS|%pI4|100%%");
        assert_eq!(text.unwrap(), "-002|ab |z|  0x1f|f7|1.2.3.4|100%");
        assert_eq!(print("%lld %lld %lld %lld %lld"), None);
    }
}
