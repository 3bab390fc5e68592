// SPDX-License-Identifier: GPL-2.0

//! The events that begin and end a stretch of a program's own code, and what the note says of them.
//!
//! A *mark* is such an event: the library reports a region's with an ioctl, and a uprobe reports a
//! function's. The visit to the kernel in which that happens is a *trap*.

use super::{id_of, Field, Format, Measurement};
use anyhow::{Context, Result};
use std::collections::BTreeMap;

/// The system of the recorder's two uprobe events, and their names.
pub const PROBES: &str = "pmuclock_probes";
pub const PROBE_EVENTS: [&str; 2] = ["entry", "exit"];
/// The numbers of the recorder's own two functions, with which it measures what a uprobe costs.
pub const EMPTY_FUNCTIONS: [u32; 2] = [u32::MAX - 1, u32::MAX];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark<'a> {
    pub begins: bool,
    pub code: Code<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code<'a> {
    /// The region's name, which may hold any bytes but NUL.
    Region(&'a [u8]),
    /// A key of [`UserCode::functions`], and the program's stack pointer.
    Function { number: u32, stack: u64 },
}

type Fields = Option<(u16, [Field; 2])>;

#[derive(Clone)]
pub struct MarkLayout {
    region: Fields,
    entry: Fields,
    exit: Fields,
}

impl MarkLayout {
    /// `find` gives the format of a system's event, if there is such an event.
    pub fn of(find: impl Fn(&str, &str) -> Option<Format>) -> Result<Self> {
        let fields = |system, event, [a, b]: [&str; 2]| {
            let both =
                |it: Format| anyhow::Ok((it.id, [it.field(a)?, it.field(b)?].map(Field::clone)));
            find(system, event).map(both).transpose()
        };
        Ok(Self {
            region: fields("pmuclock", "region", ["begins", "name"])?,
            entry: fields(PROBES, PROBE_EVENTS[0], ["function", "stack"])?,
            exit: fields(PROBES, PROBE_EVENTS[1], ["function", "stack"])?,
        })
    }

    pub fn has_regions(&self) -> bool {
        self.region.is_some()
    }

    pub fn has_probes(&self) -> bool {
        self.entry.is_some()
    }

    /// Gives `None` for any other event.
    pub fn decode<'a>(&self, event: &'a [u8]) -> Result<Option<Mark<'a>>> {
        let is = |fields: &Fields| fields.as_ref().is_some_and(|it| it.0 == id_of(event));
        let all = [&self.region, &self.entry, &self.exit];
        let Some(Some((_, [first, second]))) = all.into_iter().find(|fields| is(fields)) else {
            return Ok(None);
        };
        let mark = first.number(event).and_then(|number| {
            let (begins, code) = if is(&self.region) {
                let name = second.bytes(event)?.split(|&byte| byte == 0).next()?;
                (number != 0, Code::Region(name))
            } else {
                let (number, stack) = (number as u32, second.number(event)?);
                (is(&self.entry), Code::Function { number, stack })
            };
            Some(Mark { begins, code })
        });
        mark.map(Some)
            .context("an event is shorter than its format: the file is damaged")
    }
}

/// The traps whose cost is measured.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Trap {
    Region,
    /// A uprobe on an instruction that the kernel emulates.
    Function,
    /// A uprobe on any other instruction, which the kernel runs as a single step with a further trap.
    SteppedFunction,
}

impl Trap {
    pub const ALL: [Self; 3] = [Self::Region, Self::Function, Self::SteppedFunction];

    fn name(self) -> &'static str {
        ["region", "function", "stepped"][self as usize]
    }
}

/// The part of the note's lists that is about the programs' own code.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserCode {
    /// The names of the functions that had uprobes, by the numbers in their events.
    pub functions: BTreeMap<u32, String>,
    /// Whether any program reported a region while the recording ran.
    pub has_regions: bool,
    /// Whether the tracer hooked the kernel's calls outside some functions without recording them.
    pub hides_calls: bool,
    /// What the traps cost outside the kernel's traced calls, by unit, kind and turn.
    pub costs: BTreeMap<(String, Trap, u32), Measurement>,
}

impl UserCode {
    /// Says so if the regions' own figures cannot be trusted.
    pub(super) fn warning(&self) -> Option<String> {
        let text = "a region's own figures include the tracer's hooks in the kernel's calls that \
                    --graph left out, so their error is large: record without --graph to measure regions";
        (self.has_regions && self.hides_calls).then(|| text.into())
    }

    /// Takes one entry of the lists. It ignores a key that is not its own.
    pub(super) fn add(&mut self, key: &str, value: &str) -> Option<()> {
        match key {
            "function" => {
                let (number, name) = value.split_once(' ')?;
                self.functions.insert(number.parse().ok()?, name.into());
            }
            "regions" => self.has_regions = value == "true",
            "hides_calls" => self.hides_calls = value == "true",
            "trap" => {
                let words = Vec::from_iter(value.splitn(4, ' '));
                let [unit, kind, turn, figures] = words.try_into().ok()?;
                if let Some(trap) = Trap::ALL.into_iter().find(|trap| trap.name() == kind) {
                    let key = (unit.into(), trap, turn.parse().ok()?);
                    self.costs.insert(key, Measurement::parse(figures)?);
                }
            }
            _ => {}
        }
        Some(())
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (number, name) in &self.functions {
            lines.push(format!("function: {number} {name}\n"));
        }
        for ((unit, trap, turn), cost) in &self.costs {
            lines.push(format!("trap: {unit} {} {turn} {cost}\n", trap.name()));
        }
        lines.extend(self.has_regions.then(|| "regions: true\n".into()));
        lines.extend(self.hides_calls.then(|| "hides_calls: true\n".into()));
        lines
    }
}
