// SPDX-License-Identifier: GPL-2.0

//! The functions on each sample's stack, as `perf script` names them.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{io::BufRead, rc::Rc};

/// Deeper stacks and longer names are cut.
const DEEPEST: usize = 256;
const LONGEST_NAME: usize = 1024;

/// A sample's thread and stamp.
type Key = (u32, u64);
/// From the function that a sample hit to the outermost caller.
type Stack = Rc<[String]>;

#[derive(Default)]
pub struct Stacks {
    /// Two samples with one key and different stacks have an empty one.
    samples: FxHashMap<Key, Stack>,
    distinct: FxHashSet<Stack>,
}

impl Stacks {
    /// The options that make `perf script` print what [`Self::read`] expects.
    pub const SCRIPT_OPTIONS: [&'static str; 4] = ["--no-inline", "--ns", "-F", "tid,time,ip,sym"];

    /// A sample is a line `TID SECONDS: FRAME`. If it has a call chain, its frames follow on lines
    /// of their own instead, each of which starts with a tab. Other lines are skipped.
    pub fn read(script: impl BufRead) -> Result<Self> {
        let (mut stacks, mut key, mut frames) = (Self::default(), None, Vec::new());
        for line in script.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            if let Some(frame) = line.strip_prefix('\t') {
                frames.extend(function(frame));
            } else {
                stacks.add(key, &mut frames);
                let (head, frame) = line.split_once(':').unwrap_or_default();
                key = key_of(head);
                frames.extend(function(frame));
            }
        }
        stacks.add(key, &mut frames);
        Ok(stacks)
    }

    fn add(&mut self, key: Option<Key>, frames: &mut Vec<String>) {
        let stack = Stack::from_iter(frames.drain(..).take(DEEPEST));
        let Some(key) = key else { return };
        let stack = self.distinct.get(&stack).cloned().unwrap_or(stack);
        self.distinct.insert(stack.clone());
        let known = self.samples.entry(key).or_insert(stack.clone());
        if *known != stack {
            *known = Stack::default();
        }
    }

    pub(super) fn of(&self, tid: u32, stamp: u64) -> &[String] {
        self.samples.get(&(tid, stamp)).map_or(&[], |stack| stack)
    }
}

fn key_of(head: &str) -> Option<Key> {
    let (tid, time) = head.trim().split_once(' ')?;
    let stamp = time.trim_start().replacen('.', "", 1).parse().ok()?;
    Some((tid.parse::<i32>().ok()? as u32, stamp))
}

/// A frame is `ADDRESS FUNCTION`. Where perf knows no function, the address stands for it.
fn function(frame: &str) -> Option<String> {
    Some(match frame.trim().split_once(' ')? {
        (address, "[unknown]") => format!("0x{address}"),
        (_, function) => function.chars().take(LONGEST_NAME).collect(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sample_has_its_own_stack_or_none() {
        let script =
            "  7  1.000000002:   10 a::b c\n7 0.000000003: \n\t  10 a\n\t 30 [unknown]\n\n\
                      7 0.000000004: 20 a\n7 0.000000004: 20 b\n7 0.000000004: 20 a\nnoise\n\t1 x";
        let stacks = super::Stacks::read(script.as_bytes()).unwrap();
        let of = |stamp| stacks.of(7, stamp).join("|");
        assert_eq!(
            [1_000_000_002, 3, 4, 5].map(of),
            ["a::b c", "a|0x30", "", ""]
        );
    }
}
