// SPDX-License-Identifier: GPL-2.0

//! Sums a profile's samples by function and by path.
//!
//! Only perf knows how to unwind each kind of stack, and where each program's symbols are kept. So
//! the samples are read from the output of `perf script`.

use crate::stacks::{Stacks, ROOT};
use anyhow::{Context as _, Result};
use pmuclock_formats::tracedat::Context;
use std::{collections::BTreeMap, io::BufRead};

/// The options that make `perf script` print what [`Samples::read`] expects.
pub const SCRIPT_OPTIONS: [&str; 3] = ["--no-inline", "-F", "period,event,ip,sym,dso"];

/// Some samples, each of which stands for as many events as its period.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub samples: u64,
    pub count: u64,
    squares: f64,
}

impl Estimate {
    fn add(&mut self, period: u64) {
        self.samples += 1;
        self.count = self.count.saturating_add(period);
        self.squares += (period as f64).powi(2);
    }

    /// Three standard deviations of `count`, if the samples fall at random.
    pub fn error(&self) -> u64 {
        (3.0 * self.squares.sqrt()).ceil() as u64
    }
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Frame {
    pub function: String,
    /// The program, library or kernel module that holds the function.
    pub object: String,
}

#[derive(Default)]
pub struct Event {
    pub name: String,
    pub all: Estimate,
    /// The samples that hit each function, and those that hit it or one of its callees.
    pub functions: BTreeMap<Frame, [Estimate; 2]>,
}

#[derive(Default)]
pub struct Samples {
    pub events: Vec<Event>,
    /// It has a column for each of `events`.
    pub stacks: Stacks,
}

/// One sample. Its frames go from the function that it hit to the outermost caller.
struct Sample {
    event: String,
    period: u64,
    frames: Vec<Frame>,
}

impl Samples {
    /// A sample is a line `PERIOD EVENT: FRAME`. If it has a call chain, its frames follow on lines
    /// of their own instead, each of which starts with a tab.
    pub fn read(script: impl BufRead) -> Result<Self> {
        let (mut samples, mut open) = (Self::default(), None::<Sample>);
        for line in script.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let strange = || format!("perf script printed {line:?}, which is not a sample");
            if let Some((frame, sample)) = line.strip_prefix('\t').zip(open.as_mut()) {
                sample
                    .frames
                    .push(Frame::parse(frame).with_context(strange)?);
            } else if !line.trim().is_empty() {
                let next = Sample::parse(&line).with_context(strange)?;
                open.replace(next)
                    .into_iter()
                    .for_each(|it| samples.add(it));
            }
        }
        open.into_iter().for_each(|it| samples.add(it));
        Ok(samples)
    }

    fn add(&mut self, mut sample: Sample) {
        let known = self.events.iter().position(|it| it.name == sample.event);
        let column = known.unwrap_or(self.events.len());
        if known.is_none() {
            self.events.push(Event {
                name: sample.event,
                ..Event::default()
            });
        }
        // perf prints no frame if it could not unwind the stack at all.
        if sample.frames.is_empty() {
            sample.frames.push(Frame::new(UNKNOWN, UNKNOWN));
        }
        let callee = |node, it: &Frame| self.stacks.callee(node, &it.function, Context::Task);
        let node = sample.frames.iter().rev().fold(ROOT, callee);
        self.stacks.add(column, node, sample.period);

        let (event, hit) = (&mut self.events[column], sample.frames[0].clone());
        event.all.add(sample.period);
        event.functions.entry(hit).or_default()[0].add(sample.period);
        // A function that recurses gets the sample only once.
        sample.frames.sort_unstable();
        sample.frames.dedup();
        for frame in sample.frames {
            event.functions.entry(frame).or_default()[1].add(sample.period);
        }
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (period, rest) = line.trim().split_once(' ')?;
        let rest = rest.trim_start();
        let (event, frames) = match rest.split_once(": ") {
            Some((event, frame)) => (event, vec![Frame::parse(frame)?]),
            None => (rest.strip_suffix(':')?, Vec::new()),
        };
        Some(Self {
            event: event.into(),
            period: period.parse().ok()?,
            frames,
        })
    }
}

const UNKNOWN: &str = "[unknown]";

impl Frame {
    /// Code with no symbol is named after its object, as in `[libc.so.6]`.
    fn new(function: &str, object: &str) -> Self {
        let file = object.rsplit('/').next().unwrap_or(object);
        Self {
            function: match function {
                UNKNOWN => format!("[{}]", file.trim_matches(['[', ']'])),
                _ => function.into(),
            },
            object: object.into(),
        }
    }

    /// Reads `ADDRESS FUNCTION (OBJECT)`. Both names may hold spaces and parentheses, but an object
    /// is nearly always a path or a name in brackets.
    fn parse(text: &str) -> Option<Self> {
        let (address, rest) = text.trim().strip_suffix(')')?.split_once(' ')?;
        u64::from_str_radix(address, 16).ok()?;
        let object = rest
            .find(" (/")
            .or(rest.rfind(" (["))
            .or(rest.rfind(" ("))?;
        Some(Self::new(&rest[..object], &rest[object + 2..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_may_hold_spaces_and_parentheses() {
        for (text, function, object) in [
            (
                "  ff10 read ([kernel.kallsyms])",
                "read",
                "[kernel.kallsyms]",
            ),
            (
                "1 f<void (int)> (/a b (deleted))",
                "f<void (int)>",
                "/a b (deleted)",
            ),
            (
                "1 [unknown] (/lib/libc.so.6)",
                "[libc.so.6]",
                "/lib/libc.so.6",
            ),
            ("0 [unknown] ([unknown])", "[unknown]", "[unknown]"),
        ] {
            let frame = Frame::parse(text).unwrap();
            assert_eq!((&*frame.function, &*frame.object), (function, object));
        }
    }

    #[test]
    fn each_event_is_summed_apart_and_recursion_once() {
        let script = "  30 cycles:P: \n\t1 f (/a)\n\t2 f (/a)\n\t3 main (/a)\n\n\
            7   faults:    3 main (/a)\n  40 cycles:P: \n\t3 main (/a)\n\n 5 cycles:P: \n\n";
        let samples = Samples::read(script.as_bytes()).unwrap();
        let counts = |event: usize, name| {
            samples.events[event].functions[&Frame::new(name, "/a")].map(|it| it.count)
        };
        assert_eq!([counts(0, "f"), counts(0, "main")], [[30, 30], [40, 70]]);
        assert_eq!(counts(1, "main"), [7, 7]);
        assert_eq!(samples.events[0].all.count, 75);
        let main = samples.events[0].functions[&Frame::new("main", "/a")];
        assert_eq!(main[1].error(), 3 * 50);
        assert!(Samples::read(&b"no sample\n"[..]).is_err());
    }
}
