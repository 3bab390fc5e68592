// SPDX-License-Identifier: GPL-2.0

//! What the notes of a host and its guests say about how their recordings fit together.

use super::note::pair;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

/// A reader keeps at most this many knocks of each CPU.
pub const MOST_KNOCKS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Joint {
    /// On a host, the process of each thread of the VMMs that had the page.
    pub vmms: BTreeMap<u32, u32>,
    /// In a guest, each CPU's *knocks*: two readings of `kvm_host`, with an exit between them.
    pub knocks: BTreeMap<u32, BTreeSet<(u64, u64)>>,
    /// In a guest, when it was being recorded, on `kvm_host`.
    pub span: Option<Range<u64>>,
    /// In a guest, the interrupt controller's number for each of Linux's.
    pub irqs: BTreeMap<u64, u64>,
}

impl Joint {
    /// Takes an entry of the note's lists, and gives `None` if that is damaged.
    pub(super) fn add(&mut self, key: &str, value: &str) -> Option<()> {
        match key {
            "vmm" => {
                let (pid, tid) = pair(value)?;
                self.vmms.insert(tid.try_into().ok()?, pid.try_into().ok()?);
            }
            "knock" => {
                let (cpu, times) = value.split_once(' ')?;
                let knocks = self.knocks.entry(cpu.parse().ok()?).or_default();
                knocks.extend(Some(pair(times)?).filter(|_| knocks.len() < MOST_KNOCKS));
            }
            "span" => self.span = Some(pair(value).map(|(start, end)| start..end)?),
            "irq" => self.irqs.extend([pair(value)?]),
            _ => {}
        }
        Some(())
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (tid, pid) in &self.vmms {
            lines.push(format!("vmm: {pid} {tid}\n"));
        }
        for (cpu, knocks) in &self.knocks {
            lines.extend(
                knocks
                    .iter()
                    .map(|(a, b)| format!("knock: {cpu} {a} {b}\n")),
            );
        }
        if let Some(Range { start, end }) = self.span {
            lines.push(format!("span: {start} {end}\n"));
        }
        lines.extend(self.irqs.iter().map(|(a, b)| format!("irq: {a} {b}\n")));
        lines
    }
}
