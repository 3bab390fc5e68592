// SPDX-License-Identifier: GPL-2.0

//! The events of function_graph and of the scheduler, from which calls are found.

use super::{format::Numbers, Format};
use anyhow::Result;

/// The tag is a whole word, so that a call's event is stored with no smaller pieces.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Kind {
    Entry {
        address: u64,
        depth: u64,
    },
    Exit {
        address: u64,
        depth: u64,
        /// Nanoseconds on the kernel's `local` clock, whatever the trace clock.
        called: u64,
        returned: u64,
    },
    Switch {
        next: u32,
        died: bool,
        preempted: bool,
    },
    Waking {
        pid: u32,
    },
    Other,
}

/// This is `None` for an event that the kernel does not have.
type Fields<const N: usize> = Option<Numbers<N>>;

pub struct Layout {
    entry: Fields<2>,
    /// What the option `funcgraph-retaddr` writes in place of an entry.
    entry_with_caller: Fields<2>,
    exit: Fields<4>,
    switch: Fields<2>,
    waking: Fields<1>,
}

/// The bits of `prev_state` that say that a task has exited (`X` and `Z`).
const DEAD: u64 = 0x30;
/// The bits of `prev_state` that say why a task cannot go on running.
const BLOCKED: u64 = 0xff;

impl Layout {
    /// `find` gives the format of a system's event, if the kernel has it.
    pub fn of<'a>(find: impl Fn(&str, &str) -> Option<&'a Format>) -> Result<Self> {
        let exit = ["func", "depth", "calltime", "rettime"];
        Ok(Self {
            entry: fields(find("ftrace", "funcgraph_entry"), ["func", "depth"])?,
            entry_with_caller: fields(find("ftrace", "fgraph_retaddr_entry"), ["func", "depth"])?,
            exit: fields(find("ftrace", "funcgraph_exit"), exit)?,
            switch: fields(find("sched", "sched_switch"), ["next_pid", "prev_state"])?,
            waking: fields(find("sched", "sched_waking"), ["pid"])?,
        })
    }

    /// If `event` is a plain entry or exit, and sound, gives its kind to `each`. Tells whether it did.
    #[inline(always)]
    pub(super) fn with_call(&self, event: &[u8], mut each: impl FnMut(Kind)) -> bool {
        if let Ok(Some([address, depth])) = read(&self.entry, event) {
            each(Kind::Entry { address, depth });
        } else if let Ok(Some([address, depth, called, returned])) = read(&self.exit, event) {
            each(Kind::Exit {
                address,
                depth,
                called,
                returned,
            });
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    pub fn decode(&self, event: &[u8]) -> Result<Kind> {
        let mut call = Kind::Other;
        if self.with_call(event, |kind| call = kind) {
            return Ok(call);
        }
        // An entry or an exit that has come this far is damaged.
        read(&self.entry, event)?;
        read(&self.exit, event)?;
        Ok(if let Some([next, state]) = read(&self.switch, event)? {
            Kind::Switch {
                next: next as u32,
                died: state & DEAD != 0,
                preempted: state & BLOCKED == 0,
            }
        } else if let Some([pid]) = read(&self.waking, event)? {
            Kind::Waking { pid: pid as u32 }
        } else if let Some([address, depth]) = read(&self.entry_with_caller, event)? {
            Kind::Entry { address, depth }
        } else {
            Kind::Other
        })
    }
}

fn fields<const N: usize>(format: Option<&Format>, names: [&str; N]) -> Result<Fields<N>> {
    format.map(|format| format.numbers(&names)).transpose()
}

#[inline(always)]
fn read<const N: usize>(fields: &Fields<N>, event: &[u8]) -> Result<Option<[u64; N]>> {
    match fields {
        Some(fields) => fields.read(event),
        None => Ok(None),
    }
}
