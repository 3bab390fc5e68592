// SPDX-License-Identifier: GPL-2.0

//! The kernel's functions, from the file's copy of `/proc/kallsyms`.

use std::{borrow::Cow, ops::Range};

/// ftrace gives a function's address as that of its call site, a few instructions in.
const PROLOGUE: u64 = 32;
/// No function is larger than this, so an address further from any symbol has no name.
const LARGEST: u64 = 1 << 20;
/// The kernel's `KSYM_NAME_LEN`.
const LONGEST_NAME: usize = 512;

#[derive(Default)]
pub struct Symbols {
    names: String,
    by_address: Vec<(u64, Range<usize>)>,
}

impl Symbols {
    pub fn parse(kallsyms: &[u8]) -> Self {
        let mut symbols = Self::default();
        for line in String::from_utf8_lossy(kallsyms).lines() {
            symbols.add(line);
        }
        // If several names share an address, keep the first, as the kernel does.
        symbols.by_address.sort_by_key(|symbol| symbol.0);
        symbols.by_address.dedup_by_key(|symbol| symbol.0);
        symbols
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut words = line.split_ascii_whitespace();
        let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
        // Older arm64 kernels list a module's `$x`, which only marks where an object's code begins.
        if !matches!(kind, "t" | "T" | "w" | "W")
            || name.starts_with("__pfx_")
            || name.starts_with('$')
            || name.len() > LONGEST_NAME
        {
            return None;
        }
        // Addresses read as 0 to whoever may not see them.
        let address = u64::from_str_radix(address, 16).ok().filter(|&a| a != 0)?;
        let start = self.names.len();
        self.names.extend(name.chars().filter(|c| !c.is_control()));
        self.by_address.push((address, start..self.names.len()));
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_address.iter().map(|it| &self.names[it.1.clone()])
    }

    /// Where the first function of this name starts.
    pub fn address(&self, name: &str) -> Option<u64> {
        let mut symbols = self.by_address.iter();
        let found = symbols.find(|symbol| self.names[symbol.1.clone()] == *name);
        found.map(|symbol| symbol.0)
    }

    /// The name of the function that `address` lies in, or else the address in hexadecimal.
    pub fn containing(&self, address: u64) -> Cow<'_, str> {
        self.within(address, LARGEST)
    }

    /// The name of the function that starts at `address`, or else the address in hexadecimal.
    pub fn function(&self, address: u64) -> Cow<'_, str> {
        self.within(address, PROLOGUE)
    }

    fn within(&self, address: u64, reach: u64) -> Cow<'_, str> {
        let above = self.by_address.partition_point(|s| s.0 <= address);
        match self.by_address[..above].last() {
            Some((start, name)) if address - start <= reach => self.names[name.clone()].into(),
            _ => format!("{address:#x}").into(),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_unknown_function_does_not_take_its_neighbours_name() {
        let symbols = super::Symbols::parse(
            b"100 T a\n100 T alias\n200 t $x\t[m]\n200 t b\t[m]\n0 T hidden\n",
        );
        let names = [0x104, 0x200, 0x300, 4].map(|address| symbols.function(address));
        assert_eq!(names, ["a", "b", "0x300", "0x4"]);
    }
}
